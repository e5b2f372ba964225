// The client's calls that move whole folders.

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/folder_draft.hpp"
#include "base/folder_packer.hpp"
#include "clients/cpp/link.hpp"
#include "pinfold/client.hpp"

namespace pinfold {
namespace {

constexpr std::size_t kPackedChunkBytes = 256 << 10;

}  // namespace

FolderResult Client::read_folder(const std::string& sandbox, const std::string& path, const std::string& to,
                                 const ReadFolderOptions& options) try {
  base::FolderDraft draft(to, {.total_bytes = options.max_bytes, .entries = options.max_entries});
  const detail::Json reply =
      detail::Transfer(*link_, "folder.read", detail::file_params(sandbox, path, options.user))
          .read([&draft](std::string_view bytes) { draft.add(bytes); });
  FolderResult result = detail::decode(reply, detail::read_folder_result);
  draft.commit();
  return result;
} catch (const base::Failure& failure) {
  throw detail::error_for(failure);
}

FolderResult Client::write_folder(const std::string& sandbox, const std::string& path,
                                  const std::string& from, const WriteFolderOptions& options) try {
  base::FolderPacker packer(base::open_at(AT_FDCWD, from, O_RDONLY | O_DIRECTORY), from);
  std::string chunk;
  const detail::Json reply =
      detail::Transfer(
          *link_, "folder.write", detail::file_params(sandbox, path, options.user),
          {.on_approval = options.on_approval, .on_approval_pending = options.on_approval_pending})
          .write([&] { return std::string_view(chunk = packer.next(kPackedChunkBytes)); });
  FolderResult result = detail::decode(reply, detail::read_folder_result);
  if (packer.left_out() > 0) result.notices.push_back(base::left_out_notice(packer.left_out()));
  return result;
} catch (const base::Failure& failure) {
  throw detail::error_for(failure);
}

}  // namespace pinfold
