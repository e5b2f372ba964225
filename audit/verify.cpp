#include "audit/verify.hpp"

#include <poll.h>

#include <map>

#include "audit/reader.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"

namespace pinfold::audit {
namespace {

using std::to_string;

class Verifier {
 public:
  Verifier(int folder, const Evidence& evidence) : folder_(folder), evidence_(evidence), reader_(folder) {
    for (const std::string& line : evidence.checkpoints) {
      const auto record = parse_record(line);
      if (!record || record->type != kCheckpoint || !evidence.key.has_signed(*record))
        throw base::Failure(base::Cause::kInvalid, "the checkpoint that was given is not one that the key " +
                                                       evidence.key.public_hex() + " signed");
      witnesses_.emplace(record->seq, record->prev);
    }
    // It is read after the files were listed, as a daemon writes it before it deletes any.
    verdict_.retirement = read_retirement(folder);
    if (verdict_.retirement && !verdict_.retirement->is_signed_by(evidence.key)) verdict_.retirement.reset();
  }

  Verdict run(const std::function<void(std::uint64_t)>& progress) && {
    try {
      // The log may be growing. So a suspect end counts only if it is still the end a moment later.
      for (std::optional<std::string> suspicion;;) {
        const std::uint64_t before = head_.seq;
        while (const auto line = next_line()) {
          check_line(*line);
          if (progress && head_.seq % 4096 == 0) progress(reader_.bytes_read());
        }
        if (suspicion && head_.seq == before) fail(head_.seq + 1, *suspicion);
        suspicion = suspect_end();
        if (!suspicion) break;
        ::poll(nullptr, 0, 200);
      }
      if (verdict_.retirement && head_.seq < verdict_.retirement->first_kept)
        fail(head_.seq + 1, "the log's tail was cut: it ends among the records that were retired");
      if (!witnesses_.empty())
        fail(head_.seq + 1, "the log's tail was cut: the checkpoint that was given is record " +
                                to_string(witnesses_.rbegin()->first));
    } catch (const Damage& damage) {
      verdict_.damage = damage;
    }
    verdict_.last_seq = head_.seq;
    return verdict_;
  }

 private:
  [[noreturn]] void fail(std::uint64_t seq, const std::string& cause) const {
    throw Damage{seq, reader_.file().empty() ? "" : reader_.file() + ":" + to_string(reader_.line_number()),
                 cause};
  }

  std::optional<std::string_view> next_line() try {
    return reader_.next();
  } catch (const base::Failure& failure) {
    if (failure.cause() != base::Cause::kInvalid) throw;
    fail(head_.seq + 1, failure.what());
  }

  /// Sets the head to what the log's first record must follow.
  void begin_with(const Record& first) {
    const std::optional<Retirement>& retired = verdict_.retirement;
    if (evidence_.partial || (retired && retired->explains_start_at(first.seq))) {
      head_ = {first.seq - 1, std::string(first.prev)};
    } else if (retired && retired->from == 1) {
      head_ = {retired->first_kept - 1, retired->hash};
    } else if (retired) {
      fail(1, "records before " + to_string(retired->from) +
                  " went missing, and were not retired. If old files were archived, pass --partial");
    }
    for (; retired && !witnesses_.empty() &&
           witnesses_.begin()->first < std::min(first.seq, retired->first_kept);
         witnesses_.erase(witnesses_.begin()))
      ++verdict_.retired_witnesses;
  }

  void check_line(std::string_view line) {
    const auto record = parse_record(line);
    if (!record || reader_.torn()) {
      fail(head_.seq + 1, is_of_later_version(line)
                              ? "it is in another format's version: it was edited, or needs a later release"
                              : "this line is no record: it was edited or inserted");
    }
    if (verdict_.first_seq == 0 && record->seq > 0) begin_with(*record);
    if (base::sha256_of(record->hashed) != record->hash)
      fail(head_.seq + 1, "it does not match its hash: it was edited or inserted");
    check_order(*record);
    if (verdict_.first_seq == 0) verdict_.first_seq = record->seq;
    check_signatures(*record);
    head_.seq = record->seq;
    head_.hash = record->hash;
  }

  void check_order(const Record& record) const {
    const std::uint64_t expected = head_.seq + 1;
    if (record.seq != expected) {
      const char* how =
          record.seq < expected ? " again: a record was inserted or moved" : ": it was removed or moved";
      fail(expected, "in its place stands record " + to_string(record.seq) + how +
                         (verdict_.first_seq == 0 ? ". If old files were archived, pass --partial" : ""));
    }
    if (verdict_.retirement && record.seq == verdict_.retirement->first_kept &&
        record.prev != verdict_.retirement->hash)
      fail(record.seq, "it does not follow from the last record that was retired");
    if (record.prev != head_.hash)
      fail(std::max<std::uint64_t>(head_.seq, 1),
           "record " + to_string(record.seq) +
               " does not follow from the one before: one of the two was replaced");
  }

  void check_signatures(const Record& record) {
    if (record.type == kCheckpoint) {
      if (!evidence_.key.has_signed(record)) {
        fail(std::max(verdict_.signed_seq + 1, verdict_.first_seq),
             "the key did not sign checkpoint " + to_string(record.seq) +
                 ": the log was rewritten before it, or the key is another log's");
      }
      verdict_.signed_seq = record.seq;
      ++verdict_.checkpoints;
    }
    while (!witnesses_.empty() && witnesses_.begin()->first <= record.seq) {
      const auto witness = witnesses_.extract(witnesses_.begin());
      if (witness.key() < record.seq)
        throw base::Failure(base::Cause::kInvalid,
                            "the checkpoint that was given is from before the first file");
      if (witness.mapped() != record.prev) {
        fail(std::max(verdict_.witnessed_seq + 1, verdict_.first_seq),
             "the log was rewritten, from here or later: record " + to_string(record.seq) +
                 " differs from the checkpoint that was given");
      }
      verdict_.witnessed_seq = record.seq;
    }
  }

  [[nodiscard]] std::optional<std::string> suspect_end() const {
    if (reader_.torn())
      return "the last line is torn. A crash can do that, and then the next daemon to start mends it";
    if (verdict_.first_seq == 0) return "the log has no record";
    if (verdict_.signed_seq == 0) return "the log has no checkpoint, so nothing vouches for it";
    // A daemon signs as it stops, and one that runs or has crashed has a marker.
    const base::Fd writers(::openat(folder_, kWritersFolder, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (verdict_.signed_seq != head_.seq && (!writers || base::list_folder(writers.get()).empty()))
      return "the log's tail was cut or added to: no daemon is running or has crashed, yet no checkpoint "
             "ends it";
    return std::nullopt;
  }

  int folder_;
  const Evidence& evidence_;
  Reader reader_;
  /// What `prev` must be at each of these records.
  std::multimap<std::uint64_t, std::string> witnesses_;
  Head head_;
  Verdict verdict_;
};

}  // namespace

Verdict verify(int folder, const Evidence& evidence, const std::function<void(std::uint64_t)>& progress) {
  return Verifier(folder, evidence).run(progress);
}

}  // namespace pinfold::audit
