"""What `record` costs a compile and a run of pytest, and what a pattern in `hidden_paths` costs a command."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from daemon import serving
from measure import medians, target

POLICY = f"""version = 1
default_profile = "plain"
[profiles.plain]
callers = [{os.geteuid()}]
workspaces = ["/"]
execute = "allow"
[profiles.recorded]
extends = "plain"
record = ["programs", "reads"]
[profiles.patterned]
extends = "plain"
hidden_paths = ["**/.env*"]
"""
MODULES = 40
FOLDERS = 1000
FILES_IN_A_FOLDER = 100
WORK = {
    f"compiling {MODULES} small C files": "for file in *.c; do cc -O1 -c -o /tmp/out.o $file || exit; done",
    f"pytest on {MODULES} small files": "python3 -B -m pytest -q -p no:cacheprovider",
}


def write_project(folder: Path) -> None:
    for number in range(MODULES):
        (folder / f"part{number}.h").write_text(f"int part{number}(void);\n")
        includes = "".join(f'#include "part{other}.h"\n' for other in range(MODULES))
        (folder / f"part{number}.c").write_text(
            f'#include <stdio.h>\n{includes}int part{number}(void) {{ return puts("a"); }}\n'
        )
        tests = "".join(f"def test_{case}():\n    assert sum(range({case})) >= 0\n" for case in range(10))
        (folder / f"test_part{number}.py").write_text(tests)


def recording(programs: Path, _rounds: int) -> list[bool]:
    met = []
    with (
        tempfile.TemporaryDirectory(prefix="pinfold-bench-") as project,
        serving(programs / "pinfold", policy=POLICY) as daemon,
    ):
        write_project(Path(project))
        for name, command in WORK.items():
            jobs: dict[str, Callable[[], object]] = {
                profile: functools.partial(daemon.run, command=command, workspace=project, profile=profile)
                for profile in ("plain", "recorded")
            }
            times = medians(jobs, 11, 0.05, 1)
            met.append(target(f"{name}, recorded / not", times["recorded"] / times["plain"], 1.15))
    return met


def patterns(programs: Path, _rounds: int) -> list[bool]:
    with (
        tempfile.TemporaryDirectory(prefix="pinfold-bench-") as project,
        serving(programs / "pinfold", policy=POLICY) as daemon,
    ):
        for number in range(FOLDERS):
            Path(project, str(number)).mkdir()
            for name in range(FILES_IN_A_FOLDER):
                Path(project, str(number), str(name)).touch()
        jobs: dict[str, Callable[[], object]] = {
            profile: functools.partial(daemon.run, argv=["true"], workspace=project, profile=profile)
            for profile in ("plain", "patterned")
        }
        times = medians(jobs, 11, 0.05, 1)
    print(
        f"**/.env* over {FOLDERS * FILES_IN_A_FOLDER} files adds {times['patterned'] - times['plain']:.0f} ms"
    )
    return []
