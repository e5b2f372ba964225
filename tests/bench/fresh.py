"""The time from a request for a fresh sandbox to its result."""

from __future__ import annotations

import functools
import subprocess
from pathlib import Path

import peers
from daemon import serving
from measure import PAUSE, Call, Jobs, Runnable, floor, medians, spawn, target
from tasks import Task, copies_of, for_each_task, in_turn
from throughput import show_cpu
from timers import in_own_process

TRUE = ["/bin/true"]
OURS = "Pinfold, fresh sandbox"
REPOSITORY_FILES = 100_000
FILES_IN_A_FOLDER = 100


def over_bare_spawn(title: str, job: Runnable, rounds: int) -> float:
    """The ratio with pauses."""
    jobs = {"bare spawn": peers.bare(*TRUE), title: job}
    medians(jobs, rounds, 0)
    bare, ours = medians(jobs, rounds, PAUSE).values()
    show_cpu(jobs)
    return ours / bare


def plain(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        ratio = over_bare_spawn(OURS, daemon.fresh(argv=TRUE), rounds)
    return [target("fresh sandbox / bare spawn", ratio, 2, aim=1.3)]


def variant(programs: Path, rounds: int, what: str, **params: object) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        ratio = over_bare_spawn(f"Pinfold, {what}", daemon.fresh(argv=TRUE, **params), rounds)
    return [target(f"fresh sandbox, {what} / bare spawn", ratio, 2.5, aim=1.5)]


def with_allow_list(programs: Path, rounds: int) -> list[bool]:
    """The command connects to nothing."""
    return variant(programs, rounds, "with an allow-list", network={"allow": ["example.org"]})


def with_image(programs: Path, rounds: int) -> list[bool]:
    """The daemon finds it in `images` beside the programs' folder, or in $PINFOLD_IMAGE_DIR."""
    return variant(programs, rounds, "with an image", image=peers.IMAGE)


def staged(programs: Path, rounds: int) -> list[bool]:
    return variant(programs, rounds, "staged", workspace_mode="staged")


def make_repository(folder: Path) -> Path:
    """The files are empty, which makes it quick to build, and no request reads them."""
    for number in range(REPOSITORY_FILES // FILES_IN_A_FOLDER):
        inner = folder / f"{number // FILES_IN_A_FOLDER}/{number}"
        inner.mkdir(parents=True)
        for name in range(FILES_IN_A_FOLDER):
            (inner / str(name)).open("x").close()
    git = ["git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the files"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    subprocess.run(["sync", "-f", folder], check=True)
    return folder


def large_repository(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        workspaces = in_turn([make_repository(daemon.folder(name)) for name in ("first", "second")])
        what = f"{REPOSITORY_FILES:,} files in git"
        ratio = over_bare_spawn(f"Pinfold, {what}", daemon.fresh(workspaces, argv=TRUE), rounds // 2)
    return [target(f"fresh sandbox, {what} / bare spawn", ratio, 2, aim=1.3)]


def faster_than_each(times: dict[str, float]) -> list[bool]:
    return [floor(f"{name} / fresh sandbox", times[name] / times[OURS], 1) for name in times if name != OURS]


def beside_peers(programs: Path, rounds: int) -> list[bool]:
    libraries = {"nono": peers.under_nono(), "sandlock": peers.under_sandlock()}
    with (
        serving(programs / "pinfold") as daemon,
        in_own_process(libraries["nono"]) as nono,
        in_own_process(libraries["sandlock"]) as sandlock,
        in_own_process(peers.crun(daemon.folder("crun"))) as crun,
    ):
        jobs: Jobs = {OURS: daemon.fresh(argv=TRUE), "nono": nono, "sandlock": sandlock}
        jobs |= {"bubblewrap": peers.bubblewrap(), "crun": crun}
        return faster_than_each(medians(jobs, rounds // 2, PAUSE))


def beside_engines(programs: Path, rounds: int) -> list[bool]:
    with serving(programs / "pinfold") as daemon:
        engines = {"runc": peers.runc(daemon.folder("runc")), "docker run": peers.docker_run()}
        times = medians({OURS: daemon.fresh(argv=TRUE), **engines}, rounds // 10, PAUSE, warm_up_rounds=3)
        show_cpu(engines)
    return faster_than_each(times)


def command_line(programs: Path, rounds: int) -> list[bool]:
    pinfold = programs / "pinfold"
    with serving(pinfold) as daemon, serving(pinfold, "--stock", "0") as cold:

        def prepare(task: Task) -> Call:
            flags = [f"--socket={daemon.home}/socket", f"--workspace={task.workspace}"]
            flags += [f"--cpus={task.cpus}", f"--memory={task.memory_bytes}", f"--pids={task.pids}"]
            flags += [f"--disk={task.disk_bytes}", f"--timeout={task.timeout_seconds}s"]
            flags += [f"--env={key}={value}" for key, value in task.env.items()]
            return functools.partial(spawn, str(pinfold), "run", *flags, "--", "true")

        jobs = {
            "pinfold run, the whole process": for_each_task(prepare),
            "bubblewrap": peers.bubblewrap(),
            f"{OURS}, stock empty": cold.fresh(argv=TRUE),
        }
        met = []
        for pause in (0, PAUSE):
            command, bubblewrap, _ = medians(jobs, rounds // 2, pause).values()
            met.append(floor("bubblewrap / pinfold run", bubblewrap / command, 1, aim=2))
        show_cpu(jobs)
    return met


def guard(programs: Path, rounds: int) -> list[bool]:
    """What looking after git's files costs, in a repository with this project's folders."""
    with serving(programs / "pinfold") as daemon:
        original, workspace = daemon.folder("original"), daemon.folder("workspace")
        for folder in (original, workspace):
            source = Path(__file__).resolve().parents[2].as_uri()
            subprocess.run(["git", "clone", "-q", "--depth=1", source, folder], check=True)
        workspaces = copies_of(original)
        jobs: Jobs = {}
        for title, permit in (("guarded", []), ("unguarded", ["git", "credentials"])):
            box = daemon.call("sandbox.create", workspace=str(workspace), permit=permit)["sandbox"]
            jobs[f"git workspace, fresh, {title}"] = daemon.fresh(workspaces, argv=TRUE, permit=permit)
            jobs[f"git workspace, lasting, {title}"] = functools.partial(daemon.run_in, box, argv=TRUE)
        medians(jobs, rounds // 4, PAUSE, warm_up_rounds=3)
    return []
