// The archive that a client sends. It is kept in a file with no name, since its manifest may come last.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "base/files.hpp"
#include "isolation/images/tar.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {

/// A tar archive in a file that has no name, and so goes with the process.
struct Spool {
  void append(std::string_view bytes, Allowance& allowance);

  base::Fd file = base::open_at(AT_FDCWD, "/", O_RDWR | O_TMPFILE, 0600);
  std::uint64_t size = 0;
};

/// Takes all that comes on the socket, and undoes any compression.
Spool receive_archive(int socket, Allowance allowance);

/// Finds an archive's files by name.
class Members {
 public:
  /// Refuses an archive that is cut short.
  explicit Members(const Spool& spool);

  /// Links between members are followed.
  [[nodiscard]] std::optional<Range> find(const std::string& name) const;
  /// For a manifest or a configuration.
  [[nodiscard]] std::string read(const Range& range) const;

 private:
  int file_;
  /// The folder that holds an OCI layout, if the archive was made from outside it.
  std::string prefix_;
  std::map<std::string, Range> files_;
  std::map<std::string, std::string> links_;
};

}  // namespace pinfold::images
