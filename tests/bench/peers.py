"""Other ways to run a command, each with the same view of the host where it can have one."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

SYSTEM_FOLDERS = [Path(name) for name in ("/usr", "/etc", "/bin", "/lib", "/lib64")]


def bubblewrap(workspace: Path) -> list[str]:
    """Less the cgroups and seccomp that it cannot set up."""
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all"]
    for folder in SYSTEM_FOLDERS:
        if folder.is_symlink():
            argv += ["--symlink", str(folder.readlink()), str(folder)]
        elif folder.exists():
            argv += ["--ro-bind", str(folder), str(folder)]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*argv, "--bind", str(workspace), "/workspace", "--chdir", "/workspace", "/bin/true"]


def runc(bundle: Path) -> list[str]:
    """With its default configuration, and a cgroup below ours."""
    program = shutil.which("runc") or "/usr/sbin/runc"
    (bundle / "rootfs").mkdir(parents=True)
    subprocess.run([program, "spec"], cwd=bundle, check=True)
    config = json.loads((bundle / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": ["/bin/true"]}
    for folder in SYSTEM_FOLDERS:
        if folder.is_symlink():
            (bundle / "rootfs" / folder.name).symlink_to(folder.readlink())
        elif folder.exists():
            config["mounts"].append(
                {"destination": str(folder), "source": str(folder), "options": ["rbind", "ro"]}
            )
    (bundle / "config.json").write_text(json.dumps(config))
    return [program, "--root", str(bundle / "state"), "run", "--bundle", str(bundle), f"bench-{os.getpid()}"]


def docker_run() -> list[str]:
    return [
        shutil.which("docker") or "docker",
        "run",
        "--rm",
        "--network",
        "none",
        "pinfold-base:local",
        "/bin/true",
    ]
