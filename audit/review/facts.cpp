#include "audit/review/facts.hpp"

#include <fmt/format.h>

#include "audit/review/change_entries.hpp"
#include "base/files.hpp"
#include "base/quoted_path.hpp"
#include "base/utf8.hpp"

namespace pinfold::admin {
namespace {

constexpr std::string_view kWorkspace = "/workspace";

std::string plural(const Json& count, std::string_view thing) {
  return fmt::format("{} {}{}", count.dump(), thing, count == 1 ? "" : "s");
}

class FactFinder {
 public:
  explicit FactFinder(const Json& entry) : entry_(entry), type_(text_in(entry, "type")) {}

  Json find() && {
    add_answer();
    for (const Json& warning : member(entry_, "warned")) add("warned", text_of(warning));
    if (type_ == "exec.activity") add_activity();
    if (type_ == "exec.blocked") add_blocked();
    if (type_ == "changes.create") add_changes();
    if (type_ == "workspace.moved_aside") add_moved();
    if (type_.starts_with("file.") || type_.starts_with("folder.")) add_transfer();
    if (entry_.contains("to_host")) add_connection();
    if (type_ == "tool.call")
      add("ran", fmt::format("the host's tool {} {}", text_in(entry_, "tool"), text_in(entry_, "arguments")));
    if (type_ == audit::kRefusal && entry_.contains("exec") && !entry_.contains("to_host") &&
        !entry_.contains("decision"))
      add("blocked", fmt::format("{}: {}", subject_of(entry_), text_in(entry_, "message")));
    return std::move(facts_);
  }

 private:
  Json& add(std::string_view what, std::string text, const std::string& host_path = "") {
    Json& fact = facts_.emplace_back(Json{{"what", what}, {"text", std::move(text)}});
    if (!host_path.empty()) fact["path"] = host_path;
    return fact;
  }

  void add_answer() {
    if (!entry_.contains("decision")) return;
    const std::string who = person_in(entry_, "approver");
    const std::string reason = text_in(entry_, "reason");
    add(member(entry_, "decision") == "approve" ? "approved" : "rejected",
        fmt::format("{}by {}: {} [asked as {}]", entry_.contains("to_host") ? server_in(entry_) + " " : "",
                    who.empty() ? "nobody" : who, reason.empty() ? "no reason was given" : reason,
                    text_in(entry_, "rule")));
  }

  void add_activity() {
    for (const Json& program : member(entry_, "programs")) {
      const std::string path = text_in(program, "path");
      const Json& count = member(program, "count");
      add("ran",
          fmt::format("{}{} ({}{})", words_in(program), program.contains("argv_cut") ? " [...]" : "", path,
                      count == 1 ? "" : ", " + plural(count, "time")),
          host_path_of(entry_, path));
    }
    if (entry_.contains("shell_input")) {
      const std::string text = text_in(entry_, "shell_input");
      const bool is_whole = member(entry_, "shell_input_bytes") == text.size();
      add("piped",
          is_whole ? text : fmt::format("{} [of {} bytes]", text, text_in(entry_, "shell_input_bytes")));
    }
    for (const Json& path : member(entry_, "reads"))
      add("read", text_of(path), host_path_of(entry_, text_of(path)));
    for (const Json& path : member(entry_, "hidden_reads"))
      add("blocked", "a read of the hidden " + text_of(path), host_path_of(entry_, text_of(path)));
    add_left_out(member(entry_, "left_out"));
    if (entry_.contains("incomplete")) add("left out", "all after this: " + text_in(entry_, "incomplete"));
  }

  void add_left_out(const Json& left_out) {
    if (left_out.contains("programs"))
      add("left out", plural(left_out["programs"], "more start") + " of programs");
    for (const auto& item : member(left_out, "by_program").items())
      add("left out", fmt::format("{} of {}", plural(item.value(), "start"), item.key()));
    if (!left_out.contains("reads")) return;
    std::uint64_t placed = 0;
    for (const auto& item : member(left_out, "by_folder").items()) {
      if (item.value().is_number_unsigned()) placed += item.value().get<std::uint64_t>();
      add("left out", fmt::format("{} in {}", plural(item.value(), "read"), item.key()),
          host_path_of(entry_, item.key()))["below"] = true;
    }
    if (left_out["reads"] != placed)
      add("left out", plural(left_out["reads"], "read") + " in all", host_path_of(entry_, "."))["below"] =
          true;
  }

  void add_blocked() {
    for (const auto& [key, thing, rest] :
         {std::tuple("no_route", "attempt", "to reach an address outside the sandbox"),
          {"closed_ports", "connection", "to a port of the sandbox's own that nothing listens on"},
          {"unheard_datagrams", "datagram", "that nothing took, as from looking a name up"}}) {
      if (entry_.contains(key)) add("blocked", fmt::format("{} {}", plural(entry_[key], thing), rest));
    }
    for (const Json& path : member(entry_, "protected_paths"))
      add("blocked", "a change to the protected " + text_of(path), host_path_of(entry_, text_of(path)));
  }

  void add_changes() {
    for (const Json& file : member(entry_, "files"))
      add("changed", describe_change(file), host_path_of(entry_, text_in(file, "path")));
  }

  void add_moved() {
    for (const Json& moved : member(entry_, "moved")) {
      const std::string path = text_in(moved, "path");
      add("blocked", fmt::format("{} was moved aside, to {}", path, text_in(moved, "to")),
          host_path_of(entry_, base::quote_path(path)));
    }
  }

  /// A relative path counts from the transfer's `cwd`.
  void add_transfer() {
    const std::string path = text_in(entry_, "path");
    const std::string cwd = text_in(entry_, "cwd");
    const std::string whole = path.starts_with('/') || cwd.empty() ? path : cwd + "/" + path;
    Json& fact = add(type_.ends_with(".read") ? "read" : "changed", path + ", by " + type_,
                     path.starts_with('~') ? "" : host_path_of(entry_, base::quote_path(whole)));
    if (type_.starts_with("folder.")) fact["below"] = true;
  }

  void add_connection() {
    const std::string host = server_in(entry_);
    if (type_ == audit::kRefusal) {
      add("blocked", fmt::format("a connection to {}: {}", host, text_in(entry_, "message")))["host"] = host;
    } else if (type_ == "network.open") {
      add("connected", host)["host"] = host;
    }
  }

  const Json& entry_;
  std::string type_;
  Json facts_ = Json::array();
};

}  // namespace

Json facts_of(const Json& entry) { return FactFinder(entry).find(); }

bool is_only_facts(const Json& entry) {
  return member(entry, "type") == "exec.activity" || member(entry, "type") == "exec.blocked";
}

std::string host_path_of(const Json& entry, const std::string& name) {
  const std::string workspace = text_in(entry, "workspace");
  std::string path = base::normal_path(base::unquote_path(name).value_or(name));
  if (base::is_within(path, kWorkspace) && !base::is_within(workspace, kWorkspace))
    path.replace(0, kWorkspace.size(), ".");
  if (path.starts_with('/')) return base::quote_path(path);
  return workspace.empty() ? "" : base::quote_path(base::normal_path(workspace + "/" + path));
}

}  // namespace pinfold::admin
