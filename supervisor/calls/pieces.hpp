// The pieces of a file that the supervisor holds on their way between a client and a sandbox. Hashing them
// for the log is the longest step of a transfer, so workers do it while other pieces move.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"
#include "supervisor/loop/json.hpp"
#include "supervisor/loop/task.hpp"

namespace pinfold::supervisor {

/// A stream goes in pieces of this size, each with its own record. It holds a turn only while pieces are in
/// the sandbox, so a slow client keeps nobody waiting.
inline constexpr std::size_t kPieceBytes = 1 << 20;
/// The checks around a task in a sandbox take as long as moving a piece. So a wide stream moves this many
/// pieces in one task, while it hashes as many again.
inline constexpr std::size_t kBatchPieces = 4;

class Piece {
 public:
  Piece() = default;
  explicit Piece(std::string bytes) : storage_(std::move(bytes)), size_(storage_.size()) {}

  [[nodiscard]] std::string_view bytes() const { return {storage_.data(), size_}; }
  /// Where one read may put the next bytes of a piece that is to have `most`. Call `grow` with their count.
  std::span<char> room(std::size_t most);
  void grow(std::size_t count) { size_ += count; }
  /// Keeps the memory, as new pages cost as much as hashing them.
  void clear();

  /// It is empty until the piece has been hashed.
  std::string sha256;
  /// More for its record, and for an approver.
  Json details = Json::object();

 private:
  std::string storage_;
  std::size_t size_ = 0;
};

/// One stream's whole pieces, oldest first, and the one that is being filled.
class PieceQueue {
 public:
  explicit PieceQueue(std::uint32_t owner);
  PieceQueue(const PieceQueue&) = delete;
  PieceQueue& operator=(const PieceQueue&) = delete;
  ~PieceQueue();

  Piece& filling();
  /// Adds the piece that was being filled to the whole ones, and has it hashed.
  void push();
  /// Waits until the oldest `count` have their hashes.
  loop::Task<void> await_hashes(std::size_t count);
  void pop(std::size_t count);

  [[nodiscard]] std::size_t size() const { return whole_.size(); }
  Piece& operator[](std::size_t index) { return *whole_[index]; }

 private:
  struct Hashing;

  /// The workers share this and the pieces, since a stream may end while they run.
  std::shared_ptr<Hashing> hashing_;
  std::deque<std::shared_ptr<Piece>> whole_;
  std::shared_ptr<Piece> filling_;
  std::vector<std::shared_ptr<Piece>> spare_;
};

/// Makes the memory files in which one write's bytes reach its reaper. All its full batches use the same one.
class BatchFile {
 public:
  /// Returns a file with just these pieces' bytes. The reaper must have finished with the one before.
  base::Fd fill(std::span<Piece* const> pieces);

 private:
  struct Unmap {
    void operator()(char* address) const;
  };

  base::Fd kept_;
  std::unique_ptr<char, Unmap> mapped_;
};

}  // namespace pinfold::supervisor
