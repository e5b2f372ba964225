import os
import re
import sys

import pytest
from support import ROOT, output_of

EXAMPLES = ROOT / "docs/examples/python"
OFFLINE = [sys.executable, ROOT / "clients/python/tests/offline.py"]
EXPECTED = {
    "codeact_loop.py": "completed at step 2: Lima is warmest\n",
    "deepagents_agent.py": "sandbox got 42\n",
    "inspect_eval.py": "sandbox found heron\naccuracy 1.0\n",
    "openai_agents_shell.py": "sandbox got 42\n",
    "openai_agents_sandbox.py": "42\n",
    "quickstart.py": "42\nLima\nOslo\n10809710\ntimed_out\n",
    "ray_batch.py": " 7 exited 0 49\n",
    "smolagents_agent.py": "sandbox says Lima\n",
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_runs(name, folder):
    env = {**os.environ, "RAY_TMPDIR": str(folder)}
    env.pop("RAY_ADDRESS", None)
    assert EXPECTED[name] in output_of([*OFFLINE, sys.executable, EXAMPLES / name], cwd=folder, env=env)


def test_the_manuals_code_runs(folder):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert output_of([sys.executable, "-c", "\n".join(blocks)], cwd=folder).startswith("42\n")


def test_the_framework_guides_code_prints_what_it_shows(folder):
    guide = (ROOT / "docs/guides/framework-authors.md").read_text()
    code, shown = (re.findall(rf"```{kind}\n(.*?)```", guide, re.DOTALL) for kind in ("python", "text"))
    assert output_of([sys.executable, "-c", "\n".join(code)], cwd=folder).split() == "".join(shown).split()
