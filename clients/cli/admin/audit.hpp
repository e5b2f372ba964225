// `pinfold audit`. These read the log's files, and need no daemon.
#pragma once

#include <optional>
#include <string>

#include "audit/review/filter.hpp"
#include "audit/review/verdict.hpp"

namespace pinfold::admin {

struct AuditOptions {
  std::optional<std::string> state_dir;
  Filter filter;
  VerifyOptions verify;
  std::string format = "table";
  bool follow = false;
  std::string id;
  std::optional<std::string> output;
  std::uint64_t limit = 2000;
};

int audit_verify(const AuditOptions& options);
int audit_list(const AuditOptions& options);
int audit_show(const AuditOptions& options);
int audit_report(const AuditOptions& options);
int audit_key(const AuditOptions& options);
int audit_checkpoint(const AuditOptions& options);

}  // namespace pinfold::admin
