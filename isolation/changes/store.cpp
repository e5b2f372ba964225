#include "isolation/changes/store.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/files.hpp"
#include "isolation/changes/hash.hpp"

namespace pinfold::changes {
namespace {

constexpr std::size_t kIdDigits = 32;
constexpr std::size_t kShortestPrefix = 6;

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string writing_mark(const std::string& workspace) {
  return hex_of(sha256_of(workspace)).substr(0, kIdDigits) + ".writing";
}

base::Failure no_such_set(const std::string& id) {
  return {base::Cause::kNotFound, "there is no change set '" + id + "'"};
}

/// The sets that a request asks for, newest first, with their headers alone.
std::vector<OpenSet> matching_sets(const Store& store, const ListSets& request, Sets& reply) {
  std::vector<OpenSet> sets;
  for (const std::string& id : store.names(pack_name(""))) {
    try {
      Header header = read_header(store.folder(), id);
      if (request.workspace && *request.workspace != header.workspace) continue;
      if (request.sandbox && *request.sandbox != header.origin.sandbox) continue;
      sets.push_back({id, std::move(header)});
    } catch (const Unreadable& problem) {
      reply.notices.emplace_back(unreadable_set(id, problem).what());
    } catch (const base::Failure& failure) {
      if (failure.os_error() != ENOENT) reply.notices.emplace_back(failure.what());
    }
  }
  std::ranges::sort(sets, std::greater(), [](const OpenSet& set) { return set.header.created; });
  return sets;
}

}  // namespace

bool is_set_id(std::string_view text) { return text.size() == kIdDigits && is_hex(text); }

base::Failure unreadable_set(const std::string& id, const Unreadable& problem) {
  return {base::Cause::kHost, "change set " + id + " " + problem.what() +
                                  (problem.is_newer() ? ". Use that release for it" : ". Discard it")};
}

base::Fd Store::lock(const std::string& name) const { return take_lock(name, F_OFD_SETLKW); }

base::Fd Store::try_lock(const std::string& name) const { return take_lock(name, F_OFD_SETLK); }

base::Fd Store::take_lock(const std::string& name, int command) const {
  std::uint64_t hash = 0;
  std::memcpy(&hash, sha256_of(name).data(), sizeof hash);
  struct flock range{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(hash >> 2), .l_len = 1};
  base::Fd file = base::open_at(folder_, "locks", O_RDWR | O_CREAT | O_NOFOLLOW, DEFFILEMODE);
  while (::fcntl(file.get(), command, &range) != 0) {
    if (errno == EAGAIN) return {};
    if (errno != EINTR) throw base::Failure(errno, "lock the change sets");
  }
  return file;
}

std::vector<std::string> Store::names(std::string_view suffix) const {
  std::vector<std::string> found;
  for (const std::string& name : base::list_folder(folder_)) {
    if (!name.ends_with(suffix)) continue;
    std::string id = name.substr(0, name.size() - suffix.size());
    if (is_set_id(id)) found.push_back(std::move(id));
  }
  return found;
}

std::string Store::full_id(const std::string& prefix) const {
  if (is_set_id(prefix)) return prefix;
  if (!is_hex(prefix)) throw no_such_set(prefix);
  if (prefix.size() < kShortestPrefix)
    throw base::Failure(base::Cause::kInvalid, "give at least 6 digits of a change set's id");
  std::vector<std::string> ids = names(pack_name(""));
  std::erase_if(ids, [&](const std::string& id) { return !id.starts_with(prefix); });
  if (ids.empty()) throw no_such_set(prefix);
  if (ids.size() > 1) {
    throw base::Failure(base::Cause::kInvalid,
                        "several change sets begin with " + prefix + ": give more of the id");
  }
  return ids.front();
}

OpenSet Store::open(const std::string& id) {
  if (!base::exists_at(folder_, pack_name(id))) throw no_such_set(id);
  OpenSet set{id, read_header(folder_, id)};
  set.chain = chain(set.header.chain);
  const auto number = set.chain->find(id);
  if (!number) throw Unreadable();
  set.number = *number;
  return set;
}

std::shared_ptr<Chain> Store::chain(const std::string& name) {
  if (!is_set_id(name)) throw Unreadable();
  // One that fails to catch up is not kept.
  std::shared_ptr<Chain> chain = std::move(last_chain_);
  if (chain && chain->name() == name) {
    chain->catch_up();
  } else {
    chain = std::make_shared<Chain>(folder_, name);
  }
  last_chain_ = chain;
  return chain;
}

Sets Store::list(const ListSets& request) const {
  Sets reply;
  if (request.most == 0) return reply;
  // A long chain is read once, although its sets are listed among others.
  std::map<std::string, std::shared_ptr<Chain>> long_chains;
  for (OpenSet& set : matching_sets(*this, request, reply)) {
    if (reply.sets.size() >= request.most) break;
    try {
      const std::string& name = set.header.chain;
      set.chain = long_chains.contains(name) ? long_chains[name] : std::make_shared<Chain>(folder_, name);
      if (name == set.id) {
        long_chains.erase(name);
      } else {
        long_chains[name] = set.chain;
      }
      const auto number = set.chain->find(set.id);
      // While its chain is locked, the set may be one that is just being added.
      if (!number && !try_lock(name)) continue;
      if (!number) throw Unreadable();
      set.number = *number;
      reply.sets.push_back(summarize(set));
      set.chain.reset();
    } catch (const Unreadable& problem) {
      reply.notices.emplace_back(unreadable_set(set.id, problem).what());
    }
  }
  return reply;
}

void Store::mark_writing(const std::string& workspace, const std::string& chain) const {
  base::check(::symlinkat(chain.c_str(), folder_, writing_mark(workspace).c_str()), "start a journal for",
              workspace);
}

void Store::unmark_writing(const std::string& workspace) const {
  ::unlinkat(folder_, writing_mark(workspace).c_str(), 0);
}

std::string Store::chain_writing(const std::string& workspace) const {
  std::array<char, kIdDigits> name{};
  const ssize_t size = ::readlinkat(folder_, writing_mark(workspace).c_str(), name.data(), name.size());
  return {name.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

}  // namespace pinfold::changes
