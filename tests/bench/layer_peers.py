"""nono's snapshots and sandlock's copy-on-write. It runs in their environment, one job a line."""

from __future__ import annotations

import json
import sys
import tempfile

import nono_py
import sandlock

SYSTEM_FOLDERS = ["/usr", "/etc", "/bin", "/lib", "/lib64"]


def run_on_copy(folder: str, command: str) -> None:
    """Its changes are merged into the folder when it ends. Nothing is kept to undo them with."""
    box = sandlock.Sandbox(
        fs_readable=SYSTEM_FOLDERS, fs_writable=[folder, "/dev/null", "/tmp"], workdir=folder, cwd=folder
    )
    result = box.run(["/bin/sh", "-c", command])
    if not result.success:
        raise RuntimeError(result)


def main() -> None:
    managers: dict[str, nono_py.SnapshotManager] = {}
    with tempfile.TemporaryDirectory(prefix="pinfold-bench-") as store:
        for job, folder, command in map(json.loads, sys.stdin):
            if job == "sandlock":
                run_on_copy(folder, command)
            elif folder in managers:
                managers[folder].create_incremental()
            else:
                managers[folder] = nono_py.SnapshotManager(tempfile.mkdtemp(dir=store), [folder])
                managers[folder].create_baseline()
            print(flush=True)


if __name__ == "__main__":
    main()
