#include "isolation/changes/pages.hpp"

#include <algorithm>

#include "base/utf8.hpp"
#include "isolation/changes/patch.hpp"

namespace pinfold::changes {
namespace {

/// An offset in a diff is a file's number times this, plus an offset in that file's patch. So a page can
/// start without making the patches before it.
constexpr std::uint64_t kOffsetsInFile = 8 * kLargestText;

}  // namespace

Pages::Selection& Pages::selection(const std::string& id, const std::vector<std::string>& paths,
                                   Purpose purpose) {
  const OpenSet set = store_.open(id);
  const std::uint64_t revision = set.chain->revision();
  if (!last_ || last_->set.id != id || last_->revision != revision || last_->paths != paths ||
      last_->purpose != purpose) {
    const std::vector<Folded> changes = select(set, paths, purpose);
    last_ = {set, revision, paths, purpose, listed(changes), summarize(set), digest_of(changes)};
  }
  return *last_;
}

Files Pages::list(const List& request) {
  const Selection& chosen = selection(request.id, request.paths, request.purpose);
  Files page{.set = chosen.summary, .total = chosen.files.size(), .digest = chosen.digest};
  for (std::uint64_t at = request.offset; at < page.total && page.files.size() < request.most; ++at)
    page.files.push_back(describe(chosen.files[at], chosen.set.header));
  return page;
}

Text Pages::diff(const Diff& request) {
  constexpr std::uint64_t kLongestCharacter = 4;
  Selection& chosen = selection(request.id, request.paths, request.purpose);
  if (chosen.summary.state == State::kDiscarded) {
    throw base::Failure(base::Cause::kInvalid,
                        "change set " + request.id + " was discarded, and its content with it");
  }
  const std::uint64_t most = std::clamp(request.most_bytes, kLongestCharacter, kOffsetsInFile);
  Text page;
  std::uint64_t start = request.offset % kOffsetsInFile;
  for (std::uint64_t file = request.offset / kOffsetsInFile; file < chosen.files.size(); ++file, start = 0) {
    if (chosen.files[file].last->state == State::kDiscarded) continue;
    if (chosen.patched != file) chosen.patch = patch_for(store_.folder(), chosen.set, chosen.files[file]);
    chosen.patched = file;
    std::string_view rest = std::string_view(chosen.patch).substr(std::min(start, chosen.patch.size()));
    rest.remove_prefix(base::orphaned_prefix(rest));
    std::string_view part = rest.substr(0, most - page.text.size());
    part.remove_suffix(base::unfinished_suffix(part));
    page.text.append(part);
    if (part.size() < rest.size()) {
      page.next_offset = (file * kOffsetsInFile) + chosen.patch.size() - rest.size() + part.size();
      return page;
    }
  }
  page.next_offset = chosen.files.size() * kOffsetsInFile;
  page.eof = true;
  return page;
}

}  // namespace pinfold::changes
