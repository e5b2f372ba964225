// What `--json` prints where the daemon has sent nothing to pass on. The JSON library is slow to compile, so
// it stays behind this header.
#pragma once

#include <initializer_list>
#include <string_view>
#include <utility>

#include "pinfold/error.hpp"
#include "pinfold/result.hpp"

namespace pinfold::cli {

/// Each writes one object on a line of stdout.
void print_json(std::initializer_list<std::pair<const char*, std::string_view>> members);
void print_json(const SandboxInfo& info);
void print_json(const SnapshotInfo& info);
void print_json(const ImageInfo& info);
void print_json(const RemovedImages& removed);
void print_json(const ChangeSetInfo& info);
void print_json(const ChangedFile& file);
/// Its `error_code` has the same name as a result's, so one test serves both. It ignores a closed stdout.
void print_json(const Error& error) noexcept;

}  // namespace pinfold::cli
