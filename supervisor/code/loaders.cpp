#include "supervisor/code/loaders.hpp"

#include <string_view>

#include <fmt/format.h>

#include "supervisor/loop/json.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::string_view kPythonLoader =
#include "loader.py.inc"
    ;
constexpr std::string_view kPythonAhead =
#include "ahead.py.inc"
    ;
constexpr std::string_view kPythonNotebook =
#include "notebook.py.inc"
    ;
constexpr std::string_view kJavascriptLoader =
#include "loader.js.inc"
    ;

/// `mode` is empty for a cold start.
SpawnFiles loader_files(const policy::Plan& plan, const base::Filter& deny_writes, const std::string& mode,
                        const policy::Texts& preload, std::shared_ptr<const base::Fd> image) {
  const std::string& interpreter = plan.request.interpreter.value();
  if (plan.request.language == Language::kJavascript) {
    const std::string start = fmt::format(
        "require('vm').runInThisContext(require('fs').readFileSync('/dev/fd/3', 'utf8'), '<pinfold>')({}, "
        "{})",
        !mode.empty(), Json(preload).dump());
    return program_files(plan, deny_writes, {.argv = {interpreter, "-e", start}}, kJavascriptLoader);
  }
  // The loader gets a namespace of its own, so that __main__ is left to the code.
  const auto script_with = [](std::string_view ahead) {
    return fmt::format("exec(compile({}, '<pinfold>', 'exec'), {{'AHEAD_SOURCE': {}}})\n",
                       Json(kPythonLoader).dump(), Json(ahead).dump());
  };
  static const std::string kColdScript = script_with("");
  static const std::string kAheadScript = script_with(kPythonAhead);
  // It is not started by -c, with which Python 3.13 imports a module from the workspace before the first
  // line.
  init::Program program{.argv = {interpreter, "-u", "-X", "utf8", "/dev/fd/3"}};
  if (!mode.empty()) program.argv.push_back(mode);
  program.argv.insert(program.argv.end(), preload.begin(), preload.end());
  if (image) program.env = {"LD_AUDIT=/dev/fd/5"};
  SpawnFiles files =
      program_files(plan, deny_writes, std::move(program), mode.empty() ? kColdScript : kAheadScript);
  files.template_image = std::move(image);
  return files;
}

}  // namespace

std::string_view notebook_source(Language language) {
  return language == Language::kPython ? kPythonNotebook : "";
}

SpawnFiles cold_files(const policy::Plan& plan, const base::Filter& deny_writes) {
  return loader_files(plan, deny_writes, "", {}, nullptr);
}

SpawnFiles ahead_files(const policy::Plan& plan, const base::Filter& deny_writes,
                       const policy::Texts& preload, std::shared_ptr<const base::Fd> image) {
  return loader_files(plan, deny_writes, "ahead", preload, std::move(image));
}

SpawnFiles saving_files(const policy::Plan& plan, const policy::Texts& preload,
                        std::shared_ptr<const base::Fd> image) {
  return loader_files(plan, {}, "template", preload, std::move(image));
}

}  // namespace pinfold::supervisor
