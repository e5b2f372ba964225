#include "clients/cli/image/engine.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/files.hpp"

namespace pinfold::image {

Archive engines_image(const std::string& image, const std::optional<std::string>& engine, Tools& tools,
                      Progress& progress) {
  if (engine) need_tool(*engine, "taking an image from that engine");
  ToolOutcome refusals;
  for (const std::string& name : engine ? Words{*engine} : Words{"docker", "podman"}) {
    const auto program = find_tool(name);
    if (!program) continue;
    const ToolOutcome found = tools.run({{*program, "image", "inspect", "--format={{.Id}}", "--", image}});
    if (found.ok) {
      Archive archive =
          save_from_engine(*program, found.output.substr(0, found.output.find('\n')), tools, progress);
      archive.source = fmt::format("{}: {}", name, image);
      return archive;
    }
    refusals.last_lines.push_back(
        fmt::format("{}: {}", name, found.last_lines.empty() ? "it failed" : found.last_lines.back()));
  }
  if (refusals.last_lines.empty()) {
    throw Error(
        ErrorCode::kCommandUnavailable,
        "neither docker nor podman is in PATH: install the Debian package docker.io or podman, or get "
        "the image from its registry with `pinfold image pull`");
  }
  const bool is_absent = refusals.mentions({"No such image", "image not known"});
  throw refusals.error(is_absent ? ErrorCode::kNotFound : ErrorCode::kCommandFailed,
                       "no engine gave the image " + image);
}

Archive save_from_engine(const std::string& program, const std::string& id, Tools& tools,
                         Progress& progress) {
  // A file, unlike a pipe, is known to be whole before the daemon gets any of it.
  const std::string path = tools.scratch().path() + "/saved.tar";
  const base::Fd file = base::open_at(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600);
  const auto show_size = [&] {
    progress.advance("export", static_cast<std::uint64_t>(base::status_of(file.get()).st_size), std::nullopt);
  };
  const ToolOutcome saved =
      tools.run({.argv = {program, "save", id}, .on_tick = show_size, .output_file = file.get()});
  if (!saved.ok) throw saved.error(ErrorCode::kCommandFailed, program + " could not save the image " + id);
  Archive archive;
  archive.add_whole(base::open_at(AT_FDCWD, path, O_RDONLY), path);
  return archive;
}

}  // namespace pinfold::image
