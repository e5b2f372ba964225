// The public structs to and from JSON. Fields and names that this library does not know are tolerated.
#pragma once

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "pinfold/client.hpp"
#include "pinfold/codeact.hpp"

namespace pinfold::detail {

using Json = nlohmann::json;

Json request_json(const ExecRequest& request);
Json request_json(const SandboxRequest& request);
Json request_json(const BorrowRequest& request);
Json request_json(const CodeActRequest& request);
/// The parameters that every call on a file or a folder has.
Json file_params(const std::string& sandbox, const std::string& path, const std::optional<std::string>& user);
CodeActEvent read_event(const Json& params);
CodeActResult read_codeact_result(const Json& json);

ApprovalRequest read_approval(const Json& params);
Artifact read_artifact(const Json& json);
/// Of a result that may have the member "changes".
std::optional<Changes> read_changes_of(const Json& result);
ChangeSetInfo read_change_set(const Json& json);
ExecResult read_result(const Json& json);
FolderResult read_folder_result(const Json& json);
SandboxInfo read_sandbox(const Json& json);
ServerInfo read_server_info(const Json& json);
ServerStatus read_status(const Json& json);
SnapshotInfo read_snapshot(const Json& json);
Error read_error(const Json& error);
/// For what went wrong with this program's own files, or with what the sandbox sent.
Error error_for(const base::Failure& failure);
/// Of a base64 string.
std::string read_bytes(const Json& json);

}  // namespace pinfold::detail
