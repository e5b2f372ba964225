// `pinfold audit`. These read the log's files, and need no daemon.
#pragma once

#include <optional>
#include <string>
#include <vector>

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
  /// Host paths, as they were given and with their links resolved.
  std::vector<std::string> paths;
};

base::Fd open_log(const AuditOptions& options);
/// Gives `sink` each entry, the unfinished ones last. Says what is missing from the log, and then returns 1.
int read_whole(Entries& entries, const AuditOptions& options, const Entries::Sink& sink);

int audit_verify(const AuditOptions& options);
int audit_list(const AuditOptions& options);
int audit_show(const AuditOptions& options);
int audit_report(const AuditOptions& options);
int audit_policy(const AuditOptions& options);
int audit_key(const AuditOptions& options);
int audit_checkpoint(const AuditOptions& options);

}  // namespace pinfold::admin
