#include "supervisor/code/ahead.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include <fmt/format.h>

#include "base/files.hpp"
#include "policy/caller_tools.hpp"
#include "protocol/views.hpp"
#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {
namespace {

/// With more, an exec might be refused, which only a cold start reports in the usual way.
constexpr std::size_t kMostVariableBytes = 64 << 10;
/// Under these, a limit might have stopped the interpreter's start.
constexpr std::uint64_t kAmpleMemory = 256 << 20;
constexpr std::uint64_t kAmplePids = 64;

/// Variables that are read before the loader could set them. The loader itself notes those that a preloaded
/// module reads through os.environ or process.env.
struct EarlyVariables {
  /// These can name code or files to load.
  policy::Texts steering;
  /// These can do so only if their value is a path.
  policy::Texts settings;
};

// clang-format off
const EarlyVariables kAlwaysEarly{
    {"PATH", "HOME", "LD_*", "OPENSSL*", "GCONV_PATH", "LOCPATH", "NLSPATH", "TZDIR", "BASH_*", "ENV"},
    {"LANG", "LANGUAGE", "LC_*", "TZ", "MALLOC_*", "GLIBC_*", "MIMALLOC_*"}};
const EarlyVariables kEarlyInPython{
    {"PYTHON*", "_PYTHON*", "__PYVENV*", "PYENV*", "COVERAGE_*", "COV_CORE_*"},
    {"SETUPTOOLS_*"}};
const EarlyVariables kEarlyInNode{
    {"NODE*", "ICU_*", "SSL_*"},
    {"UV_*", "FORCE_COLOR", "NO_COLOR"}};
/// Those that the C libraries behind well-known modules read as they are loaded.
const EarlyVariables kEarlyWithPreload{
    {"TMPDIR", "XDG_*", "SSL_*", "ICU_*", "TERMINFO*", "HDF5_*", "GDAL_*", "PROJ_*", "MAGICK_*", "FONTCONFIG_*"},
    {"*_NUM_THREADS", "OMP_*", "GOMP_*", "KMP_*", "OPENBLAS_*", "GOTO*", "MKL_*", "BLIS_*", "FLEXIBLAS*",
     "GFORTRAN_*", "GLIBCXX_*", "NPY_*", "NUMPY_*", "SCIPY_*", "ARROW_*", "POLARS_*", "RAYON_*", "RUST_*",
     "JE_*", "_RJEM_*", "TORCH_*", "PYTORCH_*", "ATEN_*", "DNNL_*", "ONEDNN_*", "TF_*", "XLA_*", "CUDA*",
     "NVIDIA_*", "OPENCV_*", "GRPC_*", "GLOG_*", "TBB_*", "AWS_EC2_*"}};
// clang-format on

/// The profile's modules that the code names, unless it looks as if it prepares for its imports.
policy::Texts preload_for(const policy::Plan& plan) {
  static const policy::Texts kPreparing{"environ",     "putenv", "process.env", "sys.path",
                                        "sys.modules", "chdir",  ".py'",        ".py\""};
  const auto mentions = [&plan](const std::string& text) {
    return plan.request.code->find(text) != std::string::npos;
  };
  policy::Texts modules = plan.profile->preload.at(static_cast<std::size_t>(*plan.request.language));
  std::erase_if(modules, [&](const std::string& name) { return !mentions(name.substr(0, name.find('.'))); });
  if (!modules.empty() && std::ranges::any_of(kPreparing, mentions)) modules.clear();
  return modules;
}

/// Whether `path` leads to the same thing before a sandbox has the request's folders as after.
bool is_apart_from_request(const std::string& path, const policy::Plan& plan) {
  const ExecRequest& request = plan.request;
  const auto names = [&path](const std::string& folder) { return path.find(folder) != std::string::npos; };
  const auto names_shown = [&](const std::string& folder) {
    return names(folder) && std::ranges::count(plan.profile->read_only_paths, folder) == 0;
  };
  // By its text the workspace may be a link to any place that the profile allows.
  const auto names_allowed = [&](const std::string& folder) {
    return folder != "/" && names(folder.substr(0, folder.rfind("/*")));
  };
  if (request.workspace &&
      (names(*request.workspace) || std::ranges::any_of(plan.profile->workspaces, names_allowed)))
    return false;
  // A version manager's shim chooses its interpreter by a file in the workspace.
  return path.starts_with('/') && !names("/workspace") && !names("/shims") &&
         std::ranges::none_of(request.writable_paths, names) &&
         std::ranges::none_of(request.read_only_paths, names_shown);
}

/// An interpreter that starts ahead must load nothing from the workspace, which it does not have yet.
bool steers_harmlessly(const std::string& name, const std::string& value, const policy::Plan& plan) {
  // An empty element of a list of folders means the current one.
  if (fmt::format(":{}:", value).find("::") != std::string::npos) return false;
  if (name == "NODE_USE_ENV_PROXY") return true;
  const auto is_apart = [&plan](const std::string& path) { return is_apart_from_request(path, plan); };
  return std::ranges::count(plan.profile->env.set, name, &policy::Named<std::string>::name) > 0 &&
         (value == "0" || value == "1" || std::ranges::all_of(base::split(value, ':'), is_apart));
}

bool is_path(const std::string& name, const std::string& value) {
  // The name of a time zone is looked up under the system's folder.
  if (name == "TZ")
    return value.starts_with('/') || value.starts_with(":/") || value.find("..") != std::string::npos;
  return value.find('/') != std::string::npos;
}

/// The variables that the interpreter must be started with. It is unset if some allow only a cold start.
std::optional<std::map<std::string, std::string>> early_variables(const policy::Plan& plan, bool preloads) {
  const bool is_node = plan.request.language == Language::kJavascript;
  const auto is_among = [&](const std::string& name, policy::Texts EarlyVariables::* list) {
    return base::matches_any(name, kAlwaysEarly.*list) ||
           base::matches_any(name, (is_node ? kEarlyInNode : kEarlyInPython).*list) ||
           (preloads && base::matches_any(name, kEarlyWithPreload.*list));
  };
  const bool reads_proxy = is_node && plan.request.env.contains("NODE_USE_ENV_PROXY");
  std::map<std::string, std::string> early;
  std::size_t bytes = 0;
  for (const auto& [name, value] : plan.request.env) {
    bytes += name.size() + value.size() + sizeof(char*) + 2;
    const bool is_setting = is_among(name, &EarlyVariables::settings);
    const bool steers = is_among(name, &EarlyVariables::steering) || (is_setting && is_path(name, value));
    if (bytes > kMostVariableBytes || (steers && !steers_harmlessly(name, value, plan))) return std::nullopt;
    if (steers || is_setting || (reads_proxy && (name.ends_with("_PROXY") || name.ends_with("_proxy"))))
      early.emplace(name, value);
  }
  return early;
}

template <class T>
Json json_or_null(const std::optional<T>& value, bool counts = true) {
  return value && counts ? Json(*value) : Json();
}

}  // namespace

std::shared_ptr<const Recipe> recipe_for(const policy::Plan& plan, const policy::Caller& caller) {
  const ExecRequest& request = plan.request;
  // An image's files may be changed while the interpreter waits.
  if (!plan.traits().has_stock || plan.image || request.tty) return nullptr;
  const std::string& interpreter = *request.interpreter;
  if (interpreter != plan.profile->interpreters.at(static_cast<std::size_t>(*request.language)) ||
      (interpreter.find('/') != std::string::npos && !is_apart_from_request(interpreter, plan)))
    return nullptr;
  policy::Texts preload = preload_for(plan);
  const bool preloads = !preload.empty();
  auto env = early_variables(plan, preloads);
  if (!env) return nullptr;

  auto recipe = std::make_shared<Recipe>();
  static_cast<policy::Choices&>(recipe->plan) = plan;
  ExecRequest& start = recipe->plan.request;
  protocol::copy_scope(request, start, protocol::Scope::kSandbox);
  protocol::copy_scope(request, start, protocol::Scope::kProcess);
  start.env = std::move(*env);
  start.stdin_open = request.stdin_data || request.stdin_open;
  recipe->preload = std::move(preload);

  // Libraries size their pools of threads by the cores, and Node its heap by the memory.
  const Limits& limits = plan.limits;
  const bool is_node = request.language == Language::kJavascript;
  const Json cores = limits.cpus && (preloads || is_node) ? Json(std::ceil(*limits.cpus)) : Json();
  const bool memory_counts = is_node || limits.memory_bytes < kAmpleMemory;
  Json home_files = Json::array();
  for (const auto& [path, text] : policy::git_files_of(plan)) home_files.push_back(Json::array({path, text}));
  const auto& tools = request.caller_tools;
  recipe->warmup_key = json_text(Json::array(
      {protocol::settings(start, protocol::Scope::kProcess), start.stdin_open, recipe->preload, cores,
       json_or_null(limits.file_bytes), json_or_null(limits.disk_bytes),
       json_or_null(limits.memory_bytes, memory_counts), json_or_null(limits.pids, limits.pids < kAmplePids),
       home_files, tools ? json_or_null(tools->umask) : Json()}));
  // The resumer is loaded through LD_AUDIT, which it then takes away.
  if (!is_node && !start.env.contains("LD_AUDIT")) {
    recipe->template_key =
        json_text(Json::array({caller.uid, caller.gid, caller.groups, plan.profile->name, interpreter,
                               recipe->preload, start.env, cores, start.stdin_open}));
  }
  return recipe;
}

}  // namespace pinfold::supervisor
