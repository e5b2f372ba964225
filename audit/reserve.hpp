// Room on the disk that the log's newest file holds beyond its end. When a workspace fills a disk that it
// shares with the log, commands can still be recorded, and so can make room.
#pragma once

namespace pinfold::audit {

/// Takes what it can of the reserve. A file system without fallocate gives none.
void keep_reserve(int file);
/// For a file that is closed.
void release_reserve(int file);
/// Whether a new file beside this one could have its reserve too.
bool has_room_for_another(int file);

}  // namespace pinfold::audit
