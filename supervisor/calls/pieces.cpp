#include "supervisor/calls/pieces.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/sha256.hpp"
#include "supervisor/loop/workers.hpp"

namespace pinfold::supervisor {
namespace {

constexpr std::size_t kBatchBytes = kBatchPieces * kPieceBytes;

}  // namespace

std::span<char> Piece::room(std::size_t most) {
  // A small file should not pay for a whole piece's memory, and one read should not hold up the loop.
  constexpr std::size_t kFirstReadBytes = 16 << 10;
  constexpr std::size_t kReadBytes = 256 << 10;
  const std::size_t end =
      std::min(most, storage_.size() <= kFirstReadBytes && size_ < kFirstReadBytes ? kFirstReadBytes
                                                                                   : size_ + kReadBytes);
  if (end > kFirstReadBytes) storage_.reserve(most);
  if (end > storage_.size()) storage_.resize(end);
  return std::span(storage_).subspan(size_, end - size_);
}

void Piece::clear() {
  size_ = 0;
  sha256.clear();
  details = Json::object();
}

struct PieceQueue::Hashing {
  /// A second worker would take the core that moves the bytes, so it helps only while the stream waits for a
  /// hash. The caller's third is left for its other work.
  [[nodiscard]] std::size_t most_running() const {
    return needed != nullptr && needed->sha256.empty() ? 2 : 1;
  }

  static void advance(const std::shared_ptr<Hashing>& self) {
    for (; self->running < self->most_running() && !self->waiting.empty(); self->waiting.pop_front()) {
      const std::shared_ptr<Piece> piece = self->waiting.front();
      ++self->running;
      const auto digest = std::make_shared<std::string>();
      loop::workers().submit(
          self->owner, [digest, bytes = piece->bytes()] { *digest = base::sha256_of(bytes); },
          [self, piece, digest](const std::exception_ptr& error) {
            --self->running;
            piece->sha256 = std::move(*digest);
            if (error) self->error = error;
            advance(self);
            self->changed.notify();
          });
    }
  }

  std::uint32_t owner = 0;
  std::deque<std::shared_ptr<Piece>> waiting;
  const Piece* needed = nullptr;
  std::size_t running = 0;
  std::exception_ptr error;
  loop::Signal changed;
};

PieceQueue::PieceQueue(std::uint32_t owner) : hashing_(std::make_shared<Hashing>()) {
  hashing_->owner = owner;
}

PieceQueue::~PieceQueue() { hashing_->waiting.clear(); }

Piece& PieceQueue::filling() {
  if (filling_) return *filling_;
  if (spare_.empty()) spare_.push_back(std::make_shared<Piece>());
  filling_ = std::move(spare_.back());
  spare_.pop_back();
  return *filling_;
}

void PieceQueue::push() {
  Piece& piece = filling();
  whole_.push_back(std::move(filling_));
  if (piece.bytes().size() < loop::Effort::kHeavyBytes) {
    piece.sha256 = base::sha256_of(piece.bytes());
    return;
  }
  hashing_->waiting.push_back(whole_.back());
  Hashing::advance(hashing_);
}

loop::Task<void> PieceQueue::await_hashes(std::size_t count) {
  for (std::size_t index = 0; index < count; ++index) {
    const Piece& piece = *whole_[index];
    hashing_->needed = &piece;
    Hashing::advance(hashing_);
    co_await loop::until(hashing_->changed, [&] { return !piece.sha256.empty() || hashing_->error; });
    hashing_->needed = nullptr;
    if (hashing_->error) std::rethrow_exception(hashing_->error);
  }
}

void PieceQueue::pop(std::size_t count) {
  for (; count > 0; --count) {
    whole_.front()->clear();
    spare_.push_back(std::move(whole_.front()));
    whole_.pop_front();
  }
}

void BatchFile::Unmap::operator()(char* address) const { ::munmap(address, kBatchBytes); }

base::Fd BatchFile::fill(std::span<Piece* const> pieces) {
  std::size_t bytes = 0;
  for (const Piece* piece : pieces) bytes += piece->bytes().size();
  if (bytes == kBatchBytes && mapped_) {
    char* next = mapped_.get();
    for (const Piece* piece : pieces)
      next = static_cast<char*>(::mempcpy(next, piece->bytes().data(), piece->bytes().size()));
  } else {
    base::Fd file(base::check(::memfd_create("pinfold", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create"));
    for (const Piece* piece : pieces) base::write_all(file.get(), piece->bytes(), "a memory file");
    if (bytes != kBatchBytes) return file;
    void* const address =
        ::mmap(nullptr, kBatchBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
    if (address == MAP_FAILED) throw base::Failure(errno, "map a memory file");
    std::unique_ptr<char, Unmap> mapped(static_cast<char*>(address));
    // The reaper is not trusted. If it could shrink the file, the next copy would end the supervisor with
    // SIGBUS.
    base::check(
        ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL),
        "seal a memory file");
    mapped_ = std::move(mapped);
    kept_ = std::move(file);
  }
  return base::Fd(base::check(::fcntl(kept_.get(), F_DUPFD_CLOEXEC, 0), "keep a memory file"));
}

}  // namespace pinfold::supervisor
