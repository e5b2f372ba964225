// Makes one layer on the disk from its tar archive, which is taken to be hostile.
//
// Entries change the tree in memory, as they would change a folder that held all the layers so far. Meanwhile
// files are written under numbers, in a folder of their own. Then the difference from the tree below is
// written out. So a layer may write through a link, or link to a file, that an earlier one made; and a folder
// that it empties needs only whiteouts.
#pragma once

#include <cstdint>
#include <string>

#include "isolation/images/owners.hpp"
#include "isolation/images/tree.hpp"
#include "isolation/images/work.hpp"

namespace pinfold::images {

class Unpacker {
 public:
  /// `draft` is an empty folder, which gets "files". The layer becomes the top of `tree`.
  Unpacker(Tree& tree, int draft, const Owners& owners, Allowance& allowance);

  /// `content` has the bytes of a regular file.
  void add(Entry entry, Reader& content);
  /// Makes that folder, and those on the way to it.
  void add_folder(std::string_view path);
  void finish();

  /// Devices cannot be made, and would not work.
  std::uint64_t devices_left_out = 0;

 private:
  /// Gives the next bytes of a file and their offset, or none at its end.
  using Content = std::function<std::string_view(std::uint64_t*)>;

  [[nodiscard]] Attributes usual_folder() const;
  /// This layer's own copy of that folder, which is made if it is missing.
  Node& edit(const Path& path, bool for_entry);
  void take_over(std::shared_ptr<Node>& node) const;
  void apply_whiteout(const Path& folder, const std::string& name);
  /// Removes from `node` what the layers below have in it. Returns whether anything of it is left.
  bool drop_lower(Node& node) const;
  std::shared_ptr<File> make_file(const Entry& entry, const Content& content);
  std::shared_ptr<File> find_link_target(const Entry& entry);
  /// A hard link cannot cross layers, so this one gets a copy of the file, under each of its names.
  void copy_up(File& file, const Path& path);
  bool take_over_copies(std::shared_ptr<Node>& node) const;
  void write_folder(int folder, const std::string& path, const Node& node, const Node* below);

  Tree& tree_;
  int draft_;
  Owners owners_;
  Allowance& allowance_;
  std::size_t layer_;
  std::shared_ptr<const Node> below_;
  std::uint64_t files_made_ = 0;
  bool has_copies_ = false;
};

}  // namespace pinfold::images
