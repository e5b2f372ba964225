"""The state folder's layers: what snapshots keep, and that nothing stays there for longer than it is used."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from person import USER, Person

RANDOM_FILES = (Path(__file__).parent / "random_files.py").read_text()
# A snapshot of a sandbox that has a process copies its top layer.
SERVICE = "setsid sleep 100 >/dev/null 2>&1 &"
# It prints how many sealed layers lie below the mount at that path.
DEPTH = "grep ' {} ' /proc/self/mountinfo | tail -1 | grep -o 'lowerdir=[^,]*' | tr : '\\n' | wc -l"


class Refused(Exception):
    pass


def eventually(condition):
    end = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return result


def text_of(path):
    with contextlib.suppress(OSError):
        return Path(path).read_text()
    return ""


def children(pid, name):
    pids = text_of(f"/proc/{pid}/task/{pid}/children").split()
    return [int(child) for child in pids if text_of(f"/proc/{child}/cmdline").split("\0")[0].endswith(name)]


def status_of(pid):
    lines = text_of(f"/proc/{pid}/status").splitlines()
    return {line.split(":")[0]: line.split(":")[1].split() for line in lines}


@contextlib.contextmanager
def mounted(folder, *words):
    subprocess.run(["mount", *words, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class Daemon:
    """A shared daemon of the person's own, and one connection to it."""

    def __init__(self, person):
        self.person = person
        self.state = person.home / "state"
        self.kept = self.state / "layers/kept"
        self.errors = person.folder / "errors"
        self.process = self.stream = None
        person.shell(f"mkdir -m 700 {self.state}")

    def start(self, *options, before=()):
        uid, path = self.person.uid, str(self.person.home / "socket")
        become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
        serve = [self.person.pinfold, "serve", "--socket", path, "--state-dir", self.state, *options]
        with self.errors.open("a") as errors:
            self.process = subprocess.Popen([*before, *become, *serve], env=self.person.env, stderr=errors)
        with socket.socket(socket.AF_UNIX) as connection:
            os.setegid(uid)
            os.seteuid(uid)
            try:
                eventually(lambda: self.process.poll() is not None or connection.connect_ex(path) == 0)
            finally:
                os.seteuid(0)
                os.setegid(0)
            assert self.process.poll() is None, self.errors.read_text()
            connection.settimeout(120)
            self.stream = connection.makefile("rw")
        self.call("server.info")
        return self

    def stop(self, killed=False):
        if self.process is None:
            return
        parts = children(self.process.pid, "")
        parts += [child for part in parts for child in children(part, "")]
        # Left alive, the supervisor would stop in good order.
        for supervisor in children(self.process.pid, "pinfold-supervisor") if killed else []:
            os.kill(supervisor, signal.SIGKILL)
        self.process.terminate()
        self.process.wait()
        self.stream.close()
        eventually(lambda: not any(text_of(f"/proc/{pid}/cmdline") for pid in parts))
        self.process = None

    def call(self, method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=self.stream)
        self.stream.flush()
        reply = next(message for message in map(json.loads, self.stream) if "id" in message)
        if "error" in reply:
            raise Refused(reply["error"]["message"])
        return reply["result"]

    def create(self, **params):
        return self.call("sandbox.create", **params)["sandbox"]

    def run(self, box, command, **params):
        result = self.call("exec", command=command, **({"sandbox": box} if box else {}), **params)
        assert result["exit_code"] == 0, result
        return result["stdout"]["text"]

    def snapshot(self, box):
        return self.call("sandbox.snapshot", sandbox=box)["snapshot"]

    def snapshots(self):
        return {entry["snapshot"]: entry for entry in self.call("snapshot.list")["snapshots"]}

    def layers(self):
        """With whatever is half made or half removed."""
        return {entry.name for entry in self.kept.iterdir()} - {"boot", "records"}

    def helpers(self):
        return children(children(self.process.pid, "pinfold-launcher")[0], "pinfold-layers")

    def reboot(self):
        (self.kept / "boot").unlink()
        (self.kept / "boot").symlink_to("an-earlier-boot")


@pytest.fixture
def daemon(person):
    made = Daemon(person)
    yield made
    made.stop()


@pytest.mark.parametrize("seed", os.environ.get("PINFOLD_TEST_SEEDS", "1").split())
def test_a_stack_looks_the_same_as_its_merge_and_a_layer_as_its_copy(daemon, seed):
    tree = "for n in {a,b,c}/{a,b}/{a,c}; do mkdir -p $n; echo $n | tee $n/b $n/d $n/../d; done"
    daemon.person.shell(f"bash -c '{tree}'")
    box = daemon.start().create(workspace=str(daemon.person.project), workspace_mode="staged")
    left, depth = None, 0
    for number in range(200):
        # Every third layer is swapped for its copy, so that the stack holds both kinds.
        copies = number % 3 == 2
        script = f"python3 -IS - {seed}.{number} /workspace /tmp && {DEPTH.format('/workspace')} || exit"
        script += f"; {SERVICE}" if copies else ""
        seen, deeper = daemon.run(
            box, script, stdin=RANDOM_FILES, capture={"head_bytes": 1 << 18}
        ).splitlines()
        found, now = json.loads(seen)
        left = found if left is None else left
        pairs = {path: (left.get(path), found.get(path)) for path in left | found}
        assert not {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}, f"in round {number}"
        if int(deeper) < depth:
            break
        left, depth = now, int(deeper)
        snapshot = daemon.snapshot(box)
        if copies:
            daemon.call("sandbox.restore", sandbox=box, snapshot=snapshot)
        daemon.call("snapshot.delete", snapshot=snapshot)
    assert int(deeper) < depth, "the stack was never merged"
    assert daemon.errors.read_text() == ""


def test_a_merge_keeps_deleted_files_out_of_a_folder_that_the_host_lacks(daemon):
    box = daemon.start().create(workspace=str(daemon.person.project), workspace_mode="staged")
    daemon.run(box, "mkdir new; touch new/deleted new/kept")
    daemon.snapshot(box)
    daemon.run(box, "rm new/deleted")
    depths = [0]
    while depths[-1] == max(depths):
        daemon.snapshot(box)
        *names, depth = daemon.run(box, f"ls new; {DEPTH.format('/workspace')}").split()
        assert names == ["kept"]
        depths.append(int(depth))


ODD_FILES = """python3 -c '
import os, socket, struct
os.chdir("/tmp")
os.makedirs("closed/inner")
for name in "set-id", "linked", b"\\xff", "closed/inner/file":
    open(name, "w").write("text")
os.link("linked", "closed/link")
with open("sparse", "w") as file:
    file.seek(1 << 30), file.write("middle"), file.truncate(2 << 30)
os.mkfifo("fifo", 0o640)
socket.socket(socket.AF_UNIX).bind("socket")
os.symlink("/etc/passwd", "symlink")
os.setxattr("linked", "user.note", b"\\0\\1")
entries = [(1, 6, -1), (2, 4, os.getuid()), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
os.setxattr("fifo", "system.posix_acl_access", acl)
os.setxattr("closed", "system.posix_acl_default", acl)
os.chmod("set-id", 0o6755), os.chmod("closed/inner", 0), os.chmod("closed", 0o3500)
os.utime("symlink", (1, 2), follow_symlinks=False)'"""

DESCRIBE = """cd /tmp; find . -mindepth 1 -printf '%M %U %G %T@ %n %p %l\\n' 2>/dev/null | sort | cat -v
test linked -ef closed/link && test $(stat -c %b sparse) -lt 100 && stat -c %s sparse && python3 -c '
import os
print([[os.getxattr(path, name) for name in os.listxattr(path)] for path in ("linked", "fifo", "closed")])
print(os.pread(os.open("sparse", 0), 8, 1 << 30))'"""


def test_a_copy_keeps_all_that_a_file_has(daemon):
    box = daemon.start().create()
    daemon.run(box, f"{ODD_FILES} && {{ {SERVICE} }}")
    original, before = daemon.run(box, DESCRIBE), daemon.layers()
    assert "-rwsr-sr-x" in original
    snapshot = daemon.snapshot(box)
    assert daemon.layers() - before
    assert daemon.run(daemon.create(snapshot=snapshot), DESCRIBE) == original


def test_other_users_files_are_copied_and_removed_under_a_users_daemon(home, build):
    daemon = Daemon(Person(home, build, USER))
    (home / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\nalice:x:{USER}:{USER}::/nonexistent:/bin/sh\n")
    (home / "ranges").write_text("alice:200000:65536\n")
    (home / "images").mkdir()
    script = f"""cd {home}; chmod 644 passwd ranges; mount --bind passwd /etc/passwd
        mount --bind ranges /etc/subuid; mount --bind ranges /etc/subgid; mount --bind {build}/images images
        exec "$@" """
    with contextlib.ExitStack() as stack:
        stack.callback(daemon.stop)
        daemon.start("--image-dir", home / "images", before=["unshare", "-m", "sh", "-ec", script, "sh"])
        box = daemon.create(image="pinfold-base:local", user="root")
        daemon.run(
            box, f"mkdir -m 700 /tmp/theirs; touch /tmp/theirs/file; chown -R 7:8 /tmp/theirs; {SERVICE}"
        )
        snapshot = daemon.snapshot(box)
        fork = daemon.create(snapshot=snapshot)
        assert daemon.run(fork, "stat -c %u:%g /tmp/theirs/file") == "7:8\n"
        daemon.call("snapshot.delete", snapshot=snapshot)
        for sandbox in (box, fork):
            daemon.call("sandbox.close", sandbox=sandbox)
        eventually(lambda: not any(daemon.kept.glob("*/parts/scratch/tmp/theirs")))
    assert daemon.errors.read_text() == ""


def test_sixty_snapshots_keep_every_file_and_a_short_stack(daemon):
    box = daemon.start().create()
    snapshots = []
    for number in range(60):
        daemon.run(box, f"echo {number} | tee /tmp/{number} >>~/all")
        snapshots.append(daemon.snapshot(box))
    for count in (1, 30, 60):
        fork = daemon.create(snapshot=snapshots[count - 1])
        numbers = "".join(f"{number}\n" for number in range(count))
        assert daemon.run(fork, "cat ~/all; cd /tmp; cat $(ls -v)") == numbers * 2
    # A merge is used from the next time that a sandbox is built.
    eventually(lambda: daemon.snapshot(box) and int(daemon.run(box, DEPTH.format("/tmp"))) < 30)


def test_space_comes_back_when_the_last_user_of_a_layer_goes(daemon):
    def has_file():
        return any(daemon.kept.glob("*/parts/scratch/tmp/file"))

    box = daemon.start().create()
    daemon.run(box, "head -c 1M /dev/urandom >/tmp/file")
    snapshot = daemon.snapshot(box)
    assert 1 << 20 < eventually(lambda: daemon.snapshots()[snapshot]["bytes"]) < 2 << 20
    fork = daemon.create(snapshot=snapshot)
    daemon.call("sandbox.close", sandbox=box)
    daemon.call("snapshot.delete", snapshot=snapshot)
    daemon.stop()
    assert daemon.start().run(fork, "wc -c </tmp/file") == "1048576\n" and has_file()
    daemon.call("sandbox.close", sandbox=fork)
    eventually(lambda: not daemon.layers())
    eventually(lambda: not any((daemon.kept / "records").iterdir()))


def test_a_hostile_tree_is_measured_and_removed_and_its_links_are_not_followed(daemon):
    daemon.person.shell("mkdir canary; touch canary/file")
    box = daemon.start().create()
    script = f"""import os
os.chdir(os.environ["HOME"])
os.mkdir("top"), os.chdir("top")
os.symlink("{daemon.person.project}/canary", "absolute"), os.symlink("../../../../../records", "relative")
for depth in range(300):
    for name in ["a", "deeper", "z"] if depth % 20 == 0 else ["deeper"]:
        os.mkdir(name * 3, 0o700 if name == "deeper" else 0)
    os.chdir("deeper" * 3), os.chmod("..", 0)"""
    daemon.run(box, f"python3 || exit; {SERVICE}", stdin=script)
    with pytest.raises(Refused, match="nested more than"):
        daemon.snapshot(box)
    daemon.call("sandbox.stop", sandbox=box)
    snapshot = daemon.snapshot(box)
    eventually(lambda: daemon.snapshots()[snapshot]["bytes"])
    daemon.call("snapshot.delete", snapshot=snapshot)
    daemon.call("sandbox.close", sandbox=box)
    eventually(lambda: not daemon.layers())
    assert (daemon.person.project / "canary/file").exists()
    assert daemon.errors.read_text() == ""


def test_removal_does_not_enter_a_mount(daemon):
    daemon.start().stop()
    trash, canary = daemon.kept / "trash-1", daemon.person.project / "canary"
    daemon.person.shell(f"mkdir -p {canary} {trash}/mount; touch {canary}/file {trash}/file")
    script = f'mount --bind {canary} {trash}/mount; exec "$@"'
    daemon.start(before=["unshare", "-m", "sh", "-ec", script, "sh"])
    # Root's helper does not have the mount at all. A user's must keep it, and reports it.
    eventually(lambda: not trash.exists() or "cross-device" in daemon.errors.read_text())
    assert (canary / "file").exists() and not (trash / "file").exists()


def test_what_a_crash_left_is_removed_and_what_a_record_names_is_not(daemon):
    box = daemon.start().create()
    daemon.run(box, "echo kept >/tmp/file")
    daemon.stop(killed=True)
    leftovers = {"trash-1", f"{daemon.person.uid}-abc"}
    daemon.person.shell(
        "\n".join(f"mkdir -p {name}/parts; touch {name}/parts/f" for name in leftovers), daemon.kept
    )
    daemon.start()
    eventually(lambda: not leftovers & daemon.layers())
    assert daemon.run(box, "cat /tmp/file") == "kept\n"
    assert {record.stat().st_mode & 0o777 for record in (daemon.kept / "records").glob("[!.]*")} == {0o600}


def test_after_a_power_cut_only_what_was_not_synced_is_damaged(daemon):
    def states():
        return {entry["sandbox"]: entry["state"] for entry in daemon.call("sandbox.list")["sandboxes"]}

    rested, woken = daemon.start().create(), daemon.create()
    for box in (rested, woken):
        daemon.run(box, "echo work >/tmp/file")
    daemon.stop()
    daemon.start().run(woken, "echo more >>/tmp/file")
    daemon.stop(killed=True)
    daemon.reboot()
    for _ in ("the first start", "and for good"):
        daemon.start()
        assert states() == {rested: "stopped", woken: "damaged"}
        with pytest.raises(Refused, match="damaged"):
            daemon.run(woken, "true")
        daemon.stop()
    assert daemon.start().run(rested, "cat /tmp/file") == "work\n"


def test_a_snapshot_that_was_not_synced_before_a_power_cut_is_damaged(daemon):
    box = daemon.start().create()
    snapshots = []
    for name in ("first", "second"):
        daemon.run(box, f"touch /tmp/{name}")
        snapshots.append(daemon.snapshot(box))
    daemon.stop()
    (next(daemon.kept.glob("*/parts/scratch/tmp/second")).parents[3] / "synced").unlink()
    daemon.reboot()
    listed = daemon.start().snapshots()
    assert [listed[snapshot]["damaged"] for snapshot in snapshots] == [False, True]
    assert daemon.run(daemon.create(snapshot=snapshots[0]), "ls /tmp") == "first\n"
    with pytest.raises(Refused, match="damaged"):
        daemon.create(snapshot=snapshots[1])


def test_a_record_that_a_power_cut_may_have_torn_is_not_read(daemon):
    box = daemon.start().create()
    daemon.run(box, "echo work >/tmp/file")
    daemon.stop()
    (record,) = (daemon.kept / "records").iterdir()
    daemon.person.shell(f"touch {record.with_name('.new.' + record.name)}")
    daemon.reboot()
    assert daemon.start().run(box, "cat /tmp/file") == "work\n"


def test_a_copy_leaves_the_disk_its_floor_and_nothing_half_made(daemon):
    disk = daemon.person.folder / "disk"
    subprocess.run(["mkfs.ext4", "-q", "-m0", disk, "64M"], check=True, capture_output=True)
    with mounted(daemon.state, "-o", "loop", disk), contextlib.ExitStack() as stack:
        stack.callback(daemon.stop)
        os.chown(daemon.state, daemon.person.uid, daemon.person.uid)
        box = daemon.start("--min-free", "24M").create()
        daemon.run(box, f"for n in 1 2 3 4; do head -c 5M /dev/zero >/tmp/$n; done; {SERVICE}")
        with pytest.raises(Refused, match="less than 24 MiB free"):
            daemon.snapshot(box)
        assert len(list(daemon.kept.glob("*/parts/scratch/tmp/?"))) == 4
        daemon.run(box, "rm /tmp/[234]")
        assert daemon.run(daemon.create(snapshot=daemon.snapshot(box)), "ls /tmp") == "1\n"


def test_the_helper_is_confined_is_replaced_if_it_dies_and_goes_when_idle(daemon):
    box = daemon.start().create()
    (helper,) = daemon.helpers()
    status = status_of(helper)
    assert set(status["Uid"]) == {str(daemon.person.uid or 0x7800_0002)}
    assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"])
    # CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID and CAP_SETFCAP.
    assert status["CapPrm"] == status["CapBnd"] == ["000000008000001b"]
    (mount,) = text_of(f"/proc/{helper}/mountinfo").splitlines()
    assert "/layers/kept / rw,nosuid,nodev,noexec" in mount
    marks = [status_of(child) for child in children(helper, "")]
    only_sys_admin = [(["0000000000200000"], ["2"])]
    assert [(child["CapPrm"], child["Seccomp"]) for child in marks] == (
        [] if daemon.person.uid else only_sys_admin
    )
    os.kill(helper, signal.SIGKILL)
    daemon.run(box, f"echo work >/tmp/file; {SERVICE}")
    assert daemon.run(daemon.create(snapshot=daemon.snapshot(box)), "cat /tmp/file") == "work\n"
    eventually(lambda: not daemon.helpers())


def private_layers(person):
    return list(Path(person.env["PINFOLD_STATE_DIR"]).glob("layers/private-*"))


@pytest.fixture
def alone(person):
    person.env["PINFOLD_STATE_DIR"] = str(person.home / "state")
    return person


def test_a_private_daemons_layers_end_with_it(alone):
    assert alone.run("mkdir -p /tmp/a/b; head -c 1M /dev/zero >/tmp/a/b/c; chmod 0 /tmp/a").returncode == 0
    eventually(lambda: not private_layers(alone))
    assert {(alone.home / "state" / name).stat().st_mode & 0o777 for name in ("layers", "changes")} == {0o700}


def test_a_command_that_wrote_nothing_needs_no_helper(alone):
    Path(alone.pinfold).with_name("pinfold-layers").write_text("")
    assert alone.run("true").returncode == 0
    eventually(lambda: not private_layers(alone))
    assert alone.run("head -c 1M /dev/zero >/tmp/file").returncode == 0
    assert private_layers(alone)


def test_a_later_daemon_removes_the_layers_of_a_dead_private_one_but_not_of_a_live_one(alone):
    argv = [alone.pinfold, "run", "-c", "touch /tmp/file; sleep 100"]
    user = {"user": alone.uid, "group": alone.uid, "extra_groups": []}
    with subprocess.Popen(
        argv, cwd=alone.project, env=alone.env, stderr=subprocess.DEVNULL, **user
    ) as client:
        try:
            file = eventually(lambda: next(alone.home.glob("state/layers/*/*/parts/scratch/tmp/file"), None))
            assert alone.run("true").returncode == 0
            assert file.exists()
            (monitor,) = children(client.pid, "")
            # The launcher would tidy up by itself.
            for pid in (*children(monitor, "pinfold-launcher"), monitor):
                os.kill(pid, signal.SIGSTOP)
            for pid in (*children(monitor, ""), monitor):
                os.kill(pid, signal.SIGKILL)
            client.wait()
        finally:
            client.kill()
    assert file.exists()
    eventually(lambda: alone.run("true").returncode == 0 and not private_layers(alone))


def test_layers_of_an_unknown_format_are_refused_and_left_alone(alone):
    assert alone.run("true").returncode == 0
    alone.shell("ln -sfn 2 format; mkdir private-theirs", alone.home / "state/layers")
    shared = alone.spawn(alone.pinfold, "serve", "--socket", alone.home / "socket")
    for done in (alone.run("true"), shared):
        assert done.returncode != 0
        assert "have format 2, and this Pinfold knows only 1" in done.stderr
    assert (alone.home / "state/layers/private-theirs").exists()


@pytest.mark.parametrize(
    ("words", "reason"), [(["-t", "ramfs", "ramfs"], "cannot hold"), (["-o", "bind,noexec"], "noexec")]
)
def test_a_state_folder_that_cannot_hold_layers_says_why(daemon, words, reason):
    source = [daemon.state] if "ramfs" not in words else []
    with mounted(daemon.state, *words, *source), contextlib.ExitStack() as stack:
        stack.callback(daemon.stop)
        os.chown(daemon.state, daemon.person.uid, daemon.person.uid)
        daemon.state.chmod(0o700)
        assert daemon.start().run(None, "stat -f -c %T /tmp") == "tmpfs\n"
        with pytest.raises(Refused, match=reason):
            daemon.run(None, "true", limits={"disk_bytes": 1 << 20})
