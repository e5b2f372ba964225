"""Harbor's own runner and its oracle agent score the manual's tasks."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from person import USER, Person

ROOT = Path(__file__).parents[2]
SWITCHES = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


@pytest.mark.parametrize("uid", [0, USER], ids=["root", "user"])
def test_the_oracle_scores_three_tasks_with_no_engine(uid, home, build, debian):
    person = Person(home, build, uid)
    person.keep_state_apart()
    shutil.copytree(ROOT / "clients/python/pinfold", home / "python/pinfold")
    person.env |= {"PYTHONPATH": str(home / "python"), "PINFOLD_PROGRAM_DIR": str(home / "bin"), **SWITCHES}
    tasks = shutil.copytree(ROOT / "docs/examples/harbor", home / "tasks")
    for file in [*tasks.rglob("task.toml"), *tasks.rglob("Dockerfile")]:
        file.write_text(file.read_text().replace("debian:12", debian))

    harbor = [Path(sys.executable).with_name("harbor"), "run", "--path", tasks, "--agent", "oracle"]
    done = person.spawn(*harbor, "--env", "pinfold.adapters.harbor:PinfoldEnvironment", "--n-attempts", "2")

    assert done.returncode == 0, done.stdout + done.stderr
    trials = [json.loads(file.read_text()) for file in person.project.glob("jobs/*/*/result.json")]
    for trial in trials:
        assert not trial["exception_info"], trial["exception_info"]["exception_message"]
    scores = sorted((trial["task_name"], trial["verifier_result"]["rewards"]["reward"]) for trial in trials)
    assert scores == sorted([("from-a-dockerfile", 1), ("from-a-registry", 1), ("wrong-solution", 0)] * 2)
