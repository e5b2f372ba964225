"""Runs pool_cases.py in a network of its own, where it can build a cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import need_root


def test_a_pool_on_three_nodes():
    need_root()
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    here = Path(__file__).parent
    argv = [sys.executable, here / "offline.py", sys.executable, "-m", "pytest", "-x", here / "pool_cases.py"]
    env = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    assert subprocess.run(argv, env=env, check=False).returncode == 0
