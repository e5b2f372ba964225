// A log that anyone may have written: mending, verifying and every way of showing it.
#include <filesystem>

#include "audit/review/formats.hpp"
#include "audit/review/path_search.hpp"
#include "audit/review/report.hpp"
#include "audit/verify.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "tests/fuzz/target.hpp"

namespace pinfold::fuzz {
namespace {

const audit::Key& log_key() {
  static const audit::Key kKey = audit::Key::from_secret(std::string(64, 'a'));
  return kKey;
}

struct Folder {
  Folder() { base::check(::mkdtemp(path.data()) == nullptr ? -1 : 0, "mkdtemp"); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = "/dev/shm/pinfold-fuzz-XXXXXX";
};

void show(const admin::Json& entry, admin::Report& report) {
  report.add(entry);
  for (const char* format : {"table", "json", "csv", "ocsf"}) {
    const std::string lines = admin::format_named(format).lines(entry);
    must(is_utf8(lines) && lines.find('\x1B') == std::string::npos);
  }
  admin::PathSearch({"/w"}).match(entry);
}

void run_log(std::string_view input) {
  static const Folder kHome;
  const base::Fd folder = base::open_at(AT_FDCWD, kHome.path, O_RDONLY | O_DIRECTORY);
  const base::Fd file =
      base::open_at(folder.get(), audit::file_name_for(1), O_RDWR | O_CREAT | O_TRUNC, 0600);
  base::write_all(file.get(), input, "the log");
  admin::Report report;
  admin::Entries entries(folder.get());
  entries.read([&](const admin::Json& entry) { show(entry, report); });
  entries.unfinished([&](const admin::Json& entry) { show(entry, report); });
  must(report.page({}, "").find("<planted") == std::string::npos);
  try {
    must(audit::read_tail(file.get(), input.size()).whole_bytes <= input.size());
    must(audit::verify(folder.get(), {.key = log_key()}).signed_seq <= 7);  // Nothing later was ever signed.
  } catch (const base::Failure&) {
    return;  // Refused.
  }
}

std::vector<std::string> log_seeds() {
  std::string log;
  audit::Head head;
  const auto add = [&](std::string_view type, std::string_view id, std::string members) {
    const std::string daemon(16, 'd');
    audit::Record record{head.seq + 1, "2026-01-31T23:59:59.000000Z", daemon, type, id, "", head.hash};
    if (type == audit::kCheckpoint) members = log_key().sign(record);
    record.members = members;
    const std::string line = audit::format_record(record);
    log += line;
    head = {record.seq,
            std::string(audit::parse_record(std::string_view(line).substr(0, line.size() - 1)).value().hash)};
  };
  const std::string id(32, '1');
  add("daemon.start", "", R"("host":"h")");
  add(audit::kExecStart, id,
      R"("argv":["=a","\u001b<planted>"],"backend":"native","caller":{"uid":0,"pid":1,"program":"/p"},"labels":{"a":"b"},"profile":"p","enforced":{"cpus":2})");
  add("exec.activity", std::string(32, '3'),
      R"("exec":")" + id +
          R"(","workspace":"/w","programs":[{"path":"/bin/sh","argv":["sh"],"count":2}],"reads":["\"a\\n\""],"left_out":{"reads":3,"by_folder":{".":1}})");
  add("changes.create", std::string(32, '4'),
      R"("workspace":"/w","files":[{"path":"a","change":"added"}],"to_host":"h")");
  add(audit::kExecResult, id,
      R"("status":"exited","started":true,"exit_code":1,"duration_seconds":0.5,"limits_hit":["pids"],"stdout":{"bytes":1})");
  add(audit::kRefusal, std::string(32, '2'),
      R"("method":"exec","command":"<planted>","error_code":"BUSY","message":"m")");
  add(audit::kCheckpoint, "", "");
  return {log, log.substr(log.find('\n') + 1, 900)};
}

}  // namespace

const Target kLog{"log", run_log, log_seeds};

}  // namespace pinfold::fuzz
