"""Jobs that are timed in another process, so that the pipe to it is no part of the figure."""

from __future__ import annotations

import contextlib
import multiprocessing
import subprocess
from collections.abc import Iterator

from measure import Job, TimedElsewhere, timed

# The same steps as `timed` and `spawn`, for an interpreter that cannot see this folder.
SPAWN_TIMER = """
import os, sys, time
no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
for number, pause in enumerate(sys.stdin):
    time.sleep(float(pause))
    start = time.perf_counter()
    pid = os.posix_spawn("/bin/true", ["/bin/true"], {"TASK_ID": str(number)}, file_actions=no_input)
    assert os.waitpid(pid, 0)[1] == 0
    print((time.perf_counter() - start) * 1000, flush=True)
"""


@contextlib.contextmanager
def in_own_process(job: Job) -> Iterator[TimedElsewhere]:
    """For a library that forks its caller. Here, that would leave page faults for the next job to pay."""
    ours, theirs = multiprocessing.Pipe()

    def serve() -> None:
        ours.close()
        while (pause := theirs.recv()) is not None:
            theirs.send(timed(job, pause)[0])

    def ask(pause: float) -> float:
        ours.send(pause)
        return float(ours.recv())

    process = multiprocessing.get_context("fork").Process(target=serve)
    process.start()
    theirs.close()
    try:
        yield TimedElsewhere(ask)
    finally:
        with contextlib.suppress(BrokenPipeError):
            ours.send(None)
        process.join()


@contextlib.contextmanager
def spawn_inside(container: str) -> Iterator[TimedElsewhere]:
    """The engine starts the timer, so that nothing of Pinfold's slows its spawns."""
    argv = ["docker", "exec", "--interactive", container, "python3", "-c", SPAWN_TIMER]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(pause: float) -> float:
            print(pause, file=process.stdin, flush=True)
            if process.stdout is None or not (line := process.stdout.readline()):
                raise RuntimeError("the timer in the container failed")
            return float(line)

        yield TimedElsewhere(ask)
