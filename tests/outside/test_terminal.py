"""`pinfold run -t` and `pinfold sandbox shell` in tmux, as a person would use them."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest


class Screen:
    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *words):
        return subprocess.check_output(["tmux", "-f", "/dev/null", "-S", self.socket, *words], text=True)

    def type(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, pattern):
        end = time.monotonic() + 60
        while not re.search(pattern, text := self.tmux("capture-pane", "-p"), re.MULTILINE):
            assert time.monotonic() < end, text
            time.sleep(0.02)

    def is_restored(self):
        self.shows(r"outside\$\s*\Z")
        self.type('clear; [ "$(stty -g)" = "$modes" ] && echo restored', "Enter")
        self.shows("^restored")
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"


@pytest.fixture
def screen(pinfold, home, ask):
    screen = Screen(home / "tmux")
    env = [
        f"PATH={Path(pinfold).parent}:/usr/bin",
        f"PINFOLD_SOCKET={home}/socket",
        "PS1=outside$ ",
        "TERM=xterm",
    ]
    screen.tmux("new", "-d", "-x", "100", "-y", "30", "-c", home / "workspace", "env", "-i", *env, "sh")
    screen.shows("outside")
    screen.type("modes=$(stty -g); clear; echo noted", "Enter")
    screen.shows("^noted\noutside")
    yield screen
    screen.tmux("kill-server")


# It starts no child: a Ctrl-Z between a shell's vfork and exec stops only the child, on any terminal.
JOB = """
import os, signal, time
signal.signal(signal.SIGCONT, lambda *_: os.write(1, b"resumed\\n"))
print("running")
while True:
    time.sleep(0.05)
"""


def test_a_shell_has_job_control_ctrl_c_and_resizes(screen, home):
    (home / "workspace/job.py").write_text(JOB)
    screen.type("pinfold sandbox shell $(pinfold sandbox create); echo code $?", "Enter")
    screen.shows("sandbox@pinfold")
    screen.type("/usr/bin/python3 job.py", "Enter")
    screen.shows("^running")
    screen.type("C-z")
    screen.shows("Stopped")
    screen.type("fg", "Enter")
    screen.shows("^resumed")
    screen.type("C-c")
    screen.shows(r"^KeyboardInterrupt\s+sandbox@pinfold")
    screen.type("until [ \"$(stty size)\" = '20 70' ]; do sleep 0.1; done; exit 5", "Enter")
    screen.tmux("resize-window", "-x", "70", "-y", "20")
    screen.shows("^code 5")
    screen.is_restored()


def test_a_python_repl_edits_lines_and_survives_ctrl_c(screen):
    screen.type("pinfold run -t -- /usr/bin/python3 -q", "Enter")
    screen.shows("^>>>")
    screen.type("6 * 7", "Enter")
    screen.shows("^42\n>>>")
    screen.type("Up", "0", "Enter")
    screen.shows("^420\n>>>")
    screen.type("print(5 * 5); __import__('time').sleep(100)", "Enter")
    screen.shows("^25$")
    screen.type("C-c")
    screen.shows("^KeyboardInterrupt\n>>>")
    screen.type("C-d")
    screen.is_restored()


@pytest.mark.parametrize("way", ["quit", "kill", "TERM", "QUIT"])
def test_the_terminal_is_restored_however_a_pager_ends(screen, ask, home, way):
    screen.type(
        """sh -c 'echo $$ >pid; exec pinfold run -t -c "trap \\"\\" TERM; seq 1000 | less"'""", "Enter"
    )
    screen.shows("^29\n:")
    screen.type("Space")
    screen.shows("^58\n:")
    if way == "quit":
        screen.type("q")
    elif way == "kill":
        ask("kill", json.loads(ask("status", "--json").stdout)["commands"][0]["id"])
    else:
        subprocess.run(["kill", f"-{way}", (home / "workspace/pid").read_text().strip()], check=True)
    screen.is_restored()


GUARDED = """
[profiles.p]
callers = "$self"
workspaces = "/"
execute = "allow"
[[profiles.p.change_rules]]
paths = "notes"
action = "confirm"
"""


@pytest.mark.parametrize("flag", ["", "-t"])
def test_a_question_about_what_a_command_changed_gets_the_answer_that_is_typed(screen, pinfold, home, flag):
    (home / "policy.toml").write_text(GUARDED)
    (home / "policy.toml").chmod(0o644)
    options = ["--socket", home / "guarded", "--state-dir", home / "other", "--policy", home / "policy.toml"]
    (home / "workspace/edit").write_text(r"printf 'x\033[2J\n' >notes")
    with subprocess.Popen([pinfold, "serve", *options]) as daemon:
        try:
            screen.type(
                f"export PINFOLD_SOCKET={home}/guarded; until pinfold status; do sleep .1; done", "Enter"
            )
            for answer, outcome in [("n", "HELD"), ("y", "applied: 1 added")]:
                assert not (home / "workspace/notes").exists()
                screen.shows(r"outside\$\s*\Z")
                screen.type(f"clear; pinfold run --tracked {flag} -- sh edit", "Enter")
                screen.shows(
                    r"(?s)\| \+x\\x1b\[2J\n.*^  added +notes\n.*^  APPLY +1 added\nGo ahead\? \S+\s*\Z"
                )
                screen.type(answer, "Enter")
                screen.shows(outcome)
            screen.is_restored()
        finally:
            daemon.terminate()
