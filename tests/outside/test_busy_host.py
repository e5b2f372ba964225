"""The native back end among processes that are none of its business."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from person import Person, needs

BYSTANDERS = 300
PROFILE = 'workspaces = ["/"]\nbackends = ["native"]\nnative_root = true\nnetwork = "host"'
# It is a child of a thread, in a session of its own, so only a walk of the whole tree finds it.
HIDDEN = """import subprocess, threading
def start():
    print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, flush=True)
    threading.Event().wait(60)
threading.Thread(target=start).start()
"""


def reads_by(pid):
    """The kernel adds the count of each child that the process has reaped."""
    return int(Path(f"/proc/{pid}/io").read_text().split("syscr:")[1].split()[0])


def test_ending_a_command_does_not_read_through_the_hosts_processes(home, build):
    needs(Path("/proc/self/io").exists(), "a kernel that counts reads")
    needs(Path("/proc/thread-self/children").exists(), "a kernel that lists children")
    root = Person(home, build, 0)
    (root.project / "hidden.py").write_text(HIDDEN)
    with root.served(PROFILE), ExitStack() as others:
        box = root.shell("$PINFOLD sandbox create --backend native").strip()
        init = int(root.run("cut -d ' ' -f 4 /proc/$PPID/stat", "--sandbox", box).stdout)

        def reads_to_end_one():
            before = reads_by(init)
            done = root.run("echo $PPID; python3 hidden.py", "--sandbox", box, "--timeout", "3s")
            reaper, hidden = done.stdout.split()
            assert not Path(f"/proc/{hidden}").exists()
            while Path(f"/proc/{reaper}").exists():
                time.sleep(0.01)
            return reads_by(init) - before

        alone = reads_to_end_one()
        for _ in range(BYSTANDERS):
            others.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        assert reads_to_end_one() < alone + BYSTANDERS
