"""Harbor's own runner and its oracle agent score the manual's tasks."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from person import USER, Person

ROOT = Path(__file__).parents[2]
SWITCHES = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


POLICY = """
images = ["*"]
add_images = "own"
other_users = ["namespace"]
memory = "1GiB"
"""


def prepare(person, debian):
    """Gives that person the package, and the tasks with the tests' own image."""
    home = person.folder
    shutil.copytree(ROOT / "clients/python/pinfold", home / "python/pinfold")
    person.env |= {"PYTHONPATH": str(home / "python"), "PINFOLD_PROGRAM_DIR": str(home / "bin"), **SWITCHES}
    tasks = shutil.copytree(ROOT / "docs/examples/harbor", person.project / "tasks")
    for file in [*tasks.rglob("task.toml"), *tasks.rglob("Dockerfile")]:
        file.write_text(file.read_text().replace("debian:12", debian))


def outcomes(person, job, *options):
    """Returns each trial's task, with its reward or its error."""
    harbor = [Path(sys.executable).with_name("harbor"), "run", "--agent", "oracle", "--job-name", job]
    done = person.spawn(*harbor, "--env", "pinfold.adapters.harbor:PinfoldEnvironment", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    found = []
    for file in sorted(person.project.glob(f"jobs/{job}/*/result.json")):
        trial = json.loads(file.read_text())
        error = trial["exception_info"]
        outcome = error["exception_message"] if error else trial["verifier_result"]["rewards"]["reward"]
        found.append((trial["task_name"], outcome))
    return found


@pytest.mark.parametrize("uid", [0, USER], ids=["root", "user"])
def test_the_oracle_scores_three_tasks_with_no_engine(uid, home, build, debian):
    person = Person(home, build, uid)
    person.keep_state_apart()
    prepare(person, debian)
    expected = sorted([("from-a-dockerfile", 1), ("from-a-registry", 1), ("wrong-solution", 0)] * 2)
    assert outcomes(person, "all", "--path", "tasks", "--n-attempts", "2") == expected


def test_a_shared_daemons_ceiling_is_refused_with_a_remedy_that_works(home, build, debian):
    person = Person(home, build, USER)
    prepare(person, debian)
    task = ["--path", "tasks/from-a-registry", "--override-memory-mb", "2048", "--ek", "profile=p"]
    with person.served(POLICY):
        [(_, error)] = outcomes(person, "refused", *task)
        assert "--memory ignore" in error
        assert outcomes(person, "allowed", *task, "--memory", "ignore") == [("from-a-registry", 1)]
