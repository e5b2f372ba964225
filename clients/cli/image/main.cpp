// pinfold-image-cli: what `pinfold image` becomes. It has tools make an archive, as the caller, and sends
// that to the daemon, which never reaches a registry itself.

#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.hpp"
#include "base/units.hpp"
#include "base/utf8.hpp"
#include "clients/cli/image/build.hpp"
#include "clients/cli/image/build_cache.hpp"
#include "clients/cli/image/engine.hpp"
#include "clients/cli/image/pull.hpp"
#include "clients/cli/json_lines.hpp"
#include "clients/cli/listings.hpp"
#include "clients/cli/options.hpp"
#include "clients/cli/terminal.hpp"
#include "clients/cpp/wire.hpp"

namespace pinfold::image {
namespace {

using cli::as_is;
using cli::Command;

constexpr const char* kImageExamples = R"(Examples:
  pinfold image pull python:3.12-slim
  pinfold image build -t task ./environment
  pinfold image import --engine my-app:dev
  pinfold run --image python:3.12-slim -- python3 -V

Each is for the daemon that `pinfold run` would use, and only `save` needs one that is running.)";

/// `names` has a space between each and the next.
auto one_of(const char* names) {
  return [names](const std::string& text) {
    const Words choices = base::split(names, ' ');
    if (std::ranges::find(choices, text) != choices.end()) return text;
    throw base::Failure(base::Cause::kInvalid,
                        fmt::format("'{}' is not one of {}", text, fmt::join(choices, ", ")));
  };
}

void print_text(const std::string& text) { cli::write_fully(STDOUT_FILENO, text); }

std::string image_table(const std::vector<ImageInfo>& images) {
  const auto shown_name = [](const ImageInfo& info) { return base::printable(info.name.value_or("-")); };
  std::size_t width = 4;
  for (const ImageInfo& info : images) width = std::max(width, shown_name(info).size());
  constexpr std::string_view kRow = "{:<{}}  {:>10}  {:<20}  {:<6}  {:<6}  {}\n";
  std::string table = fmt::format(kRow, "NAME", width, "SIZE", "ADDED", "STORE", "IN USE", "DIGEST");
  for (const ImageInfo& info : images) {
    table += fmt::format(kRow, shown_name(info), width, base::format_size(info.bytes),
                         cli::format_time(info.added_unix), info.shared ? "shared" : "own",
                         info.in_use ? "yes" : "no", base::printable(info.digest));
  }
  return table;
}

/// Defines the subcommands, and holds what their options are parsed into.
class ImageCommands {
 public:
  void define(Command root) {
    Command parent = root.add("image", "Pull, import, build, list or remove images", {}, kImageExamples);
    define_pull(add_source(parent, "pull", "Add an image from a registry, with skopeo",
                           [this] { return pull_image(); }));
    define_import(add_source(parent, "import", "Add an image from an archive, or from the local engine",
                             [this] { return import_image(); }));
    define_build(add_source(parent, "build",
                            "Add an image from a Dockerfile, with buildah or the local engine",
                            [this] { return build_image(); }));

    Command save =
        add(parent, "save", "Add a lasting sandbox's files as a new image", [this] { return save_image(); });
    save.argument("sandbox", "Its id or the start of that", subject_);
    save.argument("name", "For the image", name_);
    save.flag("--shared", "Add it for every caller", store_.shared);

    Command send = parent.add("export", "Write an image to stdout, as an archive for `import`",
                              [this] { return export_image(); });
    cli::add_client_options(send, where_);
    send.argument("name", "Or a digest", name_);
    add_profile(send).flag("--shared", "From the images for every caller", store_.shared);

    add_profile(
        add(parent, "list", "List your images and the shared ones", [this] { return list_images(); }));

    Command remove = add(parent, "remove", "Remove names, and with its last name an image",
                         [this] { return remove_images(); });
    remove.argument("name", "Or a digest, which stands for all the image's names", names_);
    add_profile(remove).flag("--shared", "From the images for every caller", store_.shared);

    Command prune = add(parent, "prune", "Remove the images that have no name and are not in use",
                        [this] { return prune_images(); });
    prune.flag("-a,--all", "Those with a name too", all_);
    prune.flag("--build-cache", "Also remove the base images and steps that your builds have kept",
               build_cache_);
    add_profile(prune).flag("--shared", "From the images for every caller", store_.shared);
  }

 private:
  Command add(Command parent, const std::string& name, const std::string& help, cli::Action action) {
    Command app = parent.add(name, help, std::move(action));
    cli::add_client_options(app, where_);
    app.flag("--json", "Print the result as JSON, one object a line", json_);
    return app;
  }

  Command add_profile(Command app) {
    app.value("--profile", "NAME", "The policy's profile to act under", store_.profile, as_is);
    return app;
  }

  Command add_source(Command parent, const std::string& name, const std::string& help, cli::Action action) {
    Command app = add_profile(add(parent, name, help, std::move(action)));
    app.flag("--shared", "Add it for every caller", store_.shared);
    app.value("--progress", "STYLE",
              "auto, plain, json or none, on stderr [auto: bars on a terminal, else none]", style_,
              Progress::style_named);
    app.flag("--stdout", "Add nothing, and write an archive for `pinfold image import` to stdout",
             to_stdout_);
    return app;
  }

  void define_pull(Command app) {
    app.argument("reference", "Such as debian:12, or HOST/NAME@sha256:DIGEST", subject_);
    app.optional_argument("name", "For the image [the reference]", name_);
    app.flag("--insecure", "Allow plain HTTP and unverified certificates beyond loopback", build_.insecure);
  }

  void define_import(Command app) {
    app.argument("file", "An OCI or `docker save` archive, a root file system's tarball, an OCI folder, or -",
                 subject_);
    app.optional_argument("name", "For the image; with --engine it may be left out", name_);
    app.flag("--engine", "Take the image of that name from Docker or Podman, and no file", from_engine_);
    app.value("--tool", "NAME", "With --engine: docker or podman [the first that has it]", build_.tool,
              one_of("docker podman"));
  }

  void define_build(Command app) {
    app.argument("context", "The folder that COPY reads from", build_.context);
    app.value("-t,--tag", "NAME", "For the image", name_, as_is);
    app.value("-f,--file", "FILE", "[Dockerfile or Containerfile in the context]", build_.dockerfile, as_is);
    app.option("--build-arg", "NAME[=VALUE]", "Set an ARG, or pass on your own variable; repeatable",
               [this](const std::string& text) { build_.arguments.push_back(text); });
    app.value("--target", "STAGE", "Stop at this stage [the last]", build_.target, as_is);
    app.flag("--no-cache", "Run every step again", build_.no_cache);
    app.flag("--pull", "Fetch base images again", build_.pull);
    app.value("--tool", "NAME", "buildah, docker or podman [the first that is installed]", build_.tool,
              one_of("buildah docker podman"));
    app.value(
        "--network", "NAME",
        "For RUN: private, host or none [$PINFOLD_BUILD_NETWORK; else private if it can be had, or none]",
        build_.network, one_of("private host none"));
    app.value("--isolation", "NAME", "For RUN: oci, or chroot, which is weaker [oci]", build_.isolation,
              one_of("oci chroot"));
    app.flag("--insecure", "Allow plain HTTP and unverified certificates beyond loopback", build_.insecure);
  }

  int pull_image() {
    const std::string reference = plain_reference(subject_);
    if (name_.empty()) name_ = reference;
    return add_with_tools(
        [&](Tools& tools, Progress& progress) { return pull(reference, build_.insecure, tools, progress); });
  }

  int import_image() {
    if (!from_engine_) {
      if (build_.tool) throw Error(ErrorCode::kInvalidRequest, "--tool is for --engine");
      return add_image([this](Progress&) { return Archive::at(subject_); });
    }
    if (name_.empty()) name_ = subject_;
    return add_with_tools([this](Tools& tools, Progress& progress) {
      return engines_image(subject_, build_.tool, tools, progress);
    });
  }

  int build_image() {
    return add_with_tools(
        [this](Tools& tools, Progress& progress) { return build(build_, tools, progress); });
  }

  /// The archive holds its files open, so the temporary folder is gone before any byte is sent. From then on
  /// a signal may simply end this process, and the daemon abandons the import.
  int add_with_tools(const std::function<Archive(Tools&, Progress&)>& make) {
    return add_image([&](Progress& progress) {
      // A daemon that cannot be reached, or a wrong profile, should not cost a download first.
      if (!to_stdout_) Client(where_).list_images(store_.profile);
      Tools tools(to_stdout_);
      return make(tools, progress);
    });
  }

  int add_image(const std::function<Archive(Progress&)>& make) {
    if (name_.empty() && !to_stdout_)
      throw Error(ErrorCode::kInvalidRequest, "give the image a name. See --help");
    if (to_stdout_ && (json_ || ::isatty(STDOUT_FILENO) == 1))
      throw Error(ErrorCode::kInvalidRequest, "--stdout needs stdout to itself, in a file or a pipe");
    std::optional<Progress> progress(std::in_place, style_);
    try {
      Archive archive = make(*progress);
      if (to_stdout_) return write_out(archive, *progress);
      ImageInfo info = send(archive, *progress);
      progress.reset();
      return show_added(std::move(info), archive.notices);
    } catch (const Error& error) {
      return fail(error, progress);
    } catch (const base::Failure& failure) {
      return fail(detail::error_for(failure), progress);
    }
  }

  /// The usual report would put a tool's last lines on one.
  int fail(const Error& error, std::optional<Progress>& progress) const {
    if (!progress) progress.emplace(style_);
    progress->fail(error);
    if (json_) cli::print_json(error);
    return cli::kOwnFailure;
  }

  int write_out(Archive& archive, Progress& progress) const {
    progress.announce(archive, name_);
    for (std::string piece; !(piece = archive.next()).empty();) print_text(piece);
    return 0;
  }

  ImageInfo send(Archive& archive, Progress& progress) const {
    std::uint64_t sent = 0;
    const auto next_chunk = [&] {
      progress.advance("send", sent, archive.size());
      std::string piece = archive.next();
      sent += piece.size();
      return piece;
    };
    ImportOptions options{.shared = store_.shared, .profile = store_.profile};
    base::append_valid_utf8(options.source.emplace(), archive.source);
    options.on_progress = [&](std::uint64_t done, std::uint64_t total) {
      progress.advance("unpack", done, total);
    };
    return Client(where_).import_image(next_chunk, name_, options);
  }

  /// `warnings` have been shown already.
  [[nodiscard]] int show_added(ImageInfo info, const Words& warnings = {}) const {
    for (const std::string& notice : info.notices) cli::say(notice);
    info.notices = warnings + info.notices;
    if (json_) {
      cli::print_json(info);
    } else {
      print_text(base::printable(fmt::format("{} {}", info.name.value_or("-"), info.digest)) + "\n");
    }
    return 0;
  }

  [[nodiscard]] int save_image() const {
    const ClientOptions daemon = cli::running_daemon(where_);
    const std::string sandbox = cli::whole_id(daemon, cli::Listed::kSandbox, subject_);
    return show_added(Client(daemon).save_image(sandbox, name_, store_.shared));
  }

  [[nodiscard]] int export_image() const {
    if (::isatty(STDOUT_FILENO) == 1)
      throw Error(ErrorCode::kInvalidRequest, "send stdout to a file or a pipe, as in: > image.tar");
    Client(where_).export_image(
        name_, [](std::string_view piece) { print_text(std::string(piece)); }, store_);
    return 0;
  }

  [[nodiscard]] int list_images() const {
    const std::vector<ImageInfo> images = Client(where_).list_images(store_.profile);
    if (json_) {
      for (const ImageInfo& info : images) cli::print_json(info);
    } else {
      print_text(image_table(images));
    }
    return 0;
  }

  [[nodiscard]] int remove_images() const {
    Client client(where_);
    for (const std::string& name : names_) show_removed(client.remove_image(name, store_));
    return 0;
  }

  [[nodiscard]] int prune_images() const {
    show_removed(
        Client(where_).prune_images({.all = all_, .shared = store_.shared, .profile = store_.profile}));
    if (build_cache_) {
      Tools tools(false);
      BuildCache::remove(tools);
    }
    return 0;
  }

  void show_removed(const RemovedImages& removed) const {
    if (json_) return cli::print_json(removed);
    for (const std::string& digest : removed.digests) print_text("removed " + base::printable(digest) + "\n");
    if (!removed.digests.empty()) print_text("freed " + base::format_size(removed.freed_bytes) + "\n");
  }

  ClientOptions where_;
  ImageOptions store_;
  BuildOptions build_;
  /// The reference, the file or the sandbox.
  std::string subject_;
  std::string name_;
  Words names_;
  Progress::Style style_ = Progress::style_named("auto");
  bool json_ = false;
  bool to_stdout_ = false;
  bool from_engine_ = false;
  bool all_ = false;
  bool build_cache_ = false;
};

}  // namespace
}  // namespace pinfold::image

int main(int argc, char** argv) try {
  return pinfold::cli::run_program({argv + 1, argv + argc}, [](pinfold::cli::Command root) {
    static pinfold::image::ImageCommands commands;  // The parser keeps pointers into it.
    commands.define(root);
    return nullptr;
  });
} catch (const pinfold::image::Interrupted& interrupted) {
  // A shell stops its loop only for a program that the signal itself has ended.
  (void)std::signal(interrupted.signal, SIG_DFL);
  (void)std::raise(interrupted.signal);
  return 128 + interrupted.signal;
}
