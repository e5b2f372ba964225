// The making of a lasting sandbox, whose id is the job's.
#pragma once

#include <memory>

#include "supervisor/exec/job.hpp"

namespace pinfold::supervisor {

class Creation final : public Job {
 public:
  /// Throws if the policy refuses it.
  Creation(Services& services, Requester& requester, SandboxRequest request);

  loop::Task<SandboxInfo> run();
  void stop(Status status) override;

 private:
  [[nodiscard]] policy::Plan decide() const;
  void enrol();

  SandboxRequest request_;
  policy::Plan plan_;
  std::shared_ptr<Lasting> sandbox_;
};

}  // namespace pinfold::supervisor
