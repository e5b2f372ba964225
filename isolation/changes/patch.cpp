#include "isolation/changes/patch.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/utf8.hpp"
#include "isolation/changes/line_diff.hpp"

namespace pinfold::changes {
namespace {

struct PatchSide {
  Version version;
  /// Unset if it is binary.
  std::optional<std::string> text = "";
};

std::string octal(std::uint32_t number, std::size_t width) {
  std::array<char, 12> buffer{};
  const std::string digits(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number, 8).ptr);
  return std::string(width - std::min(width, digits.size()), '0') + digits;
}

std::string git_quoted(const std::string& name) {
  constexpr std::string_view kSpecial = "\"\\\t\n";
  constexpr std::string_view kEscapes = "\"\\tn";
  std::string escaped;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (const std::size_t special = kSpecial.find(letter); special != std::string_view::npos) {
      escaped.append("\\").push_back(kEscapes[special]);
    } else if (byte < ' ' || byte > '~') {
      escaped.append("\\").append(octal(byte, 3));
    } else {
      escaped.push_back(letter);
    }
  }
  return escaped == name ? name : '"' + escaped + '"';
}

bool is_known_to_git(const Version& version) {
  return version.kind == Kind::kFile || version.kind == Kind::kLink;
}

std::string git_mode(const Version& version) {
  return octal(version.kind == Kind::kLink ? S_IFLNK : S_IFREG | version.mode, 6);
}

PatchSide load_side(int sets, const std::string& id, const Packed& packed) {
  if (!is_known_to_git(packed.version)) return {packed.version};
  if (packed.version.size > kLargestText) return {packed.version, std::nullopt};
  std::string bytes(packed.version.size, '\0');
  packed_content(sets, id, packed)(
      [&](std::uint64_t offset, std::string_view piece) { bytes.replace(offset, piece.size(), piece); });
  std::string text;
  if (bytes.find('\0') != std::string::npos || base::append_valid_utf8(text, bytes))
    return {packed.version, std::nullopt};
  return {packed.version, std::move(text)};
}

/// Both sides are of one kind, or one is absent.
std::string git_section(const std::string& path, const PatchSide& from, const PatchSide& to) {
  const std::string slashed = path.starts_with('/') ? path : "/" + path;
  std::string old_name = git_quoted("a" + slashed);
  std::string new_name = git_quoted("b" + slashed);
  std::string out = "diff --git " + old_name + " " + new_name + "\n";
  if (!from.version.exists()) {
    out += "new file mode " + git_mode(to.version) + "\n";
    old_name = "/dev/null";
  } else if (!to.version.exists()) {
    out += "deleted file mode " + git_mode(from.version) + "\n";
    new_name = "/dev/null";
  } else if (from.version.mode != to.version.mode) {
    out += "old mode " + git_mode(from.version) + "\nnew mode " + git_mode(to.version) + "\n";
  } else if (to.version.kind == Kind::kLink) {
    // Only this line tells a reader that the text below is a link's target.
    out += "index 0000000..0000000 " + git_mode(to.version) + "\n";
  }
  if (from.version.hash == to.version.hash) return out;
  if (!from.text || !to.text) return out + "Binary files " + old_name + " and " + new_name + " differ\n";
  if (from.text->empty() && to.text->empty()) return out;
  const auto ended = [](const std::string& name) {
    return name + (name.find(' ') == std::string::npos ? "\n" : "\t\n");
  };
  return out + "--- " + ended(old_name) + "+++ " + ended(new_name) + unified_hunks(*from.text, *to.text);
}

std::string section(const std::string& path, const PatchSide& from, const PatchSide& to) {
  const Version& version = to.version.exists() ? to.version : from.version;
  if (is_known_to_git(version)) return git_section(path, from, to);
  std::string what = "deleted";
  if (to.version.exists()) {
    what = from.version.exists() ? "changed from mode " + octal(from.version.mode, 3) + " to "
                                 : "added with mode ";
    what += octal(to.version.mode, 3);
  }
  return (version.is_folder() ? "Folder " : "Pipe ") + git_quoted(path) + " " + what + "\n";
}

}  // namespace

std::string patch_for(int sets, const OpenSet& set, const Folded& change) {
  const std::string path = set.header.shown(change.path());
  const PatchSide from = load_side(sets, set.chain->sets()[change.set_of_from()].id, change.from());
  const PatchSide to = load_side(sets, set.chain->sets()[change.set_of_to()].id, change.to());
  if (from.version.exists() && to.version.exists() && from.version.kind != to.version.kind)
    return section(path, from, {}) + section(path, {}, to);
  return section(path, from, to);
}

}  // namespace pinfold::changes
