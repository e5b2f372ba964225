"""Other ways to run a command, each with no network and the same view of the host where it can have one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import nono_py
import sandlock
from measure import Call, Prepared, spawn
from tasks import Task, empty, for_each_task, new_task, own_env

SYSTEM_FOLDERS = [path for path in map(Path, ("/usr", "/etc", "/bin", "/lib", "/lib64")) if path.exists()]
READABLE = [str(folder) for folder in SYSTEM_FOLDERS]
IMAGE = "pinfold-base:local"
CPU_PERIOD_MICROSECONDS = 100_000


def installed(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"


def bare(*argv: str) -> Call:
    return lambda: spawn(*argv, env=own_env())


def bubblewrap_argv(task: Task) -> list[str]:
    """Less the cgroups and seccomp that it cannot set up."""
    argv = [installed("bwrap"), "--unshare-all"]
    for folder in SYSTEM_FOLDERS:
        if folder.is_symlink():
            argv += ["--symlink", str(folder.readlink()), str(folder)]
        else:
            argv += ["--ro-bind", str(folder), str(folder)]
    argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    return [*argv, "--bind", str(task.workspace), "/workspace", "--chdir", "/workspace", "/bin/true"]


def bubblewrap() -> Prepared:
    return for_each_task(lambda task: functools.partial(spawn, *bubblewrap_argv(task), env=task.env))


def under_nono() -> Prepared:
    def run(task: Task) -> None:
        allowed = nono_py.CapabilitySet()
        for folder in READABLE:
            allowed.allow_path(folder, nono_py.AccessMode.READ)
        allowed.allow_path(str(task.workspace), nono_py.AccessMode.READ_WRITE)
        allowed.block_network()
        result = nono_py.sandboxed_exec(
            allowed,
            ["/bin/true"],
            cwd=str(task.workspace),
            timeout_secs=task.timeout_seconds,
            env=list(task.env.items()),
            enforcement_mode="seccomp",  # Only this mode is documented to block UDP too.
        )
        if result.exit_code != 0:
            raise RuntimeError(result.stderr)

    return for_each_task(lambda task: functools.partial(run, task))


def run_in_sandlock(task: Task, argv: list[str], copy_on_write: bool = False) -> None:
    """Without its limits, which it enforces by intercepting system calls."""
    folder = str(task.workspace)
    box = sandlock.Sandbox(
        fs_readable=READABLE,
        fs_writable=[folder, "/dev/null", "/tmp"] if copy_on_write else [folder],
        workdir=folder if copy_on_write else None,
        cwd=folder,
        clean_env=True,
        env={"PATH": "/usr/bin:/bin", **task.env},
    )
    result = box.run(argv, timeout=task.timeout_seconds)
    if not result.success:
        raise RuntimeError(result)


def under_sandlock() -> Prepared:
    return for_each_task(lambda task: functools.partial(run_in_sandlock, task, ["/bin/true"]))


def oci_runtime(home: Path, name: str, *flags: str) -> Prepared:
    """With the runtime's default configuration. Writing a request's bundle is not timed."""
    command = [installed(name), "--root", str(home / "state"), *flags]
    # Two runs that both made a missing mount point would collide.
    for point in ("workspace", "proc", "dev", "sys"):
        (home / "rootfs" / point).mkdir(parents=True)
    subprocess.run([*command, "spec"], cwd=home, check=True)
    base = json.loads((home / "config.json").read_text())
    base["root"]["path"] = str(home / "rootfs")
    base["process"] |= {"terminal": False, "args": ["/bin/true"], "cwd": "/workspace"}
    for folder in SYSTEM_FOLDERS:
        if folder.is_symlink():
            (home / "rootfs" / folder.name).symlink_to(folder.readlink())
        else:
            (home / "rootfs" / folder.name).mkdir()
            base["mounts"].append(
                {"destination": str(folder), "source": str(folder), "options": ["rbind", "ro"]}
            )

    def config_of(task: Task) -> object:
        config = json.loads(json.dumps(base))
        config["process"]["env"] += [f"{key}={value}" for key, value in task.env.items()]
        config["mounts"].append(
            {"destination": "/workspace", "source": str(task.workspace), "options": ["rbind", "rw"]}
        )
        config["linux"]["resources"] |= {
            "memory": {"limit": task.memory_bytes},
            "pids": {"limit": task.pids},
            "cpu": {"quota": round(task.cpus * CPU_PERIOD_MICROSECONDS), "period": CPU_PERIOD_MICROSECONDS},
        }
        return config

    @contextlib.contextmanager
    def ready() -> Iterator[Call]:
        with new_task() as task, empty(home) as bundle:
            (bundle / "config.json").write_text(json.dumps(config_of(task)))
            yield functools.partial(spawn, *command, "run", "--bundle", str(bundle), bundle.name)

    return Prepared(ready)


def runc(home: Path) -> Prepared:
    return oci_runtime(home, "runc")


def hide_second_cgroup_version() -> None:
    """crun refuses a host that has both. This process gets mounts of its own, without the second."""
    unified, clone_newns = "/sys/fs/cgroup/unified", 0x20000
    if not Path(unified).is_mount():
        return
    if ctypes.CDLL(None, use_errno=True).unshare(clone_newns) != 0:
        raise OSError(ctypes.get_errno(), "unshare")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["umount", unified], check=True)


def crun(home: Path) -> Prepared:
    """Run it only in a process of its own."""
    # It would make its cgroups at the root of each hierarchy, and not below ours.
    job = oci_runtime(home, "crun", "--cgroup-manager=disabled")

    def ready() -> contextlib.AbstractContextManager[Call]:
        hide_second_cgroup_version()
        return job.ready()

    return Prepared(ready)


def docker_run(image: str = IMAGE) -> Prepared:
    def prepare(task: Task) -> Call:
        argv = [installed("docker"), "run", "--rm", "--network=none", f"--volume={task.workspace}:/workspace"]
        argv += [f"--cpus={task.cpus}", f"--memory={task.memory_bytes}", f"--pids-limit={task.pids}"]
        argv += [f"--env={key}={value}" for key, value in task.env.items()]
        return functools.partial(spawn, *argv, "--workdir=/workspace", image, "/bin/true")

    return for_each_task(prepare)
