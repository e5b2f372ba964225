"""`disk_bytes` and the free-space floor. Each probe is bounded by itself."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from person import USER, Person, needs

MIB = 1 << 20
IMAGE = "pinfold-base:local"
SMALL = {"disk_bytes": 8 * MIB}
# A command that must be ended waits here, and would exit with 0 if it were not.
WAIT = "; sleep 30"


class Refused(Exception):
    def __init__(self, error):
        super().__init__(f"{error['data']['error_code']}: {error['message']}")


class Daemon:
    """A daemon of a person's, and that person's connection to it."""

    def __init__(self, person, stack, place):
        self.person, self.stack, self.place = person, stack, place
        self.state = person.home / "state"
        self.replies, self.last_id = {}, 0

    def serve(self, *options):
        person, path = self.person, self.person.home / "socket"
        argv = [
            person.pinfold,
            "serve",
            "--socket",
            path,
            "--state-dir",
            self.state,
            "--stock",
            "0",
            *options,
        ]
        self.process = subprocess.Popen(
            argv, env=person.env, user=person.uid, group=person.uid, extra_groups=[]
        )
        self.stack.callback(self.stop)
        self.socket = socket.socket(socket.AF_UNIX)
        os.setresgid(-1, person.uid, -1)
        os.setresuid(-1, person.uid, -1)
        try:
            while self.socket.connect_ex(str(path)) != 0:
                assert self.process.poll() is None
                time.sleep(0.01)
        finally:
            os.setresuid(-1, 0, -1)
            os.setresgid(-1, 0, -1)
        self.lines = self.socket.makefile("rb")
        return self

    def stop(self):
        self.lines.close()
        self.socket.close()
        self.process.terminate()
        self.process.wait()

    def mount_small_disk(self, folder, mebibytes, kind="tmpfs"):
        folder.mkdir(exist_ok=True)
        if kind == "tmpfs":
            source = ["-t", "tmpfs", "-o", f"size={mebibytes}m", "none"]
        else:
            needs(Path("/dev/loop-control").exists(), "loop devices")
            image = self.person.folder / f"{folder.name}.img"
            subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", image, f"{mebibytes}M"], check=True)
            source = ["-o", "loop", image]
        subprocess.run(["mount", *source, folder], check=True)
        self.stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        os.chown(folder, self.person.uid, self.person.uid)
        folder.chmod(0o700)
        return folder

    def start(self, method, **params):
        self.last_id += 1
        line = {"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}
        self.socket.sendall(json.dumps(line).encode() + b"\n")
        return self.last_id

    def wait(self, request):
        while request not in self.replies:
            reply = json.loads(self.lines.readline())
            self.replies[reply.get("id")] = reply
        reply = self.replies.pop(request)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    def call(self, method, **params):
        return self.wait(self.start(method, **params))

    def run(self, command, **params):
        return self.call("exec", command=command, **({} if "sandbox" in params else self.place), **params)

    def create(self, **params):
        return self.call("sandbox.create", **self.place, **params)["sandbox"]

    def helpers(self, name):
        def children(pid):
            return read(f"/proc/{pid}/task/{pid}/children").split()

        found = [pid for part in children(self.process.pid) for pid in children(part)]
        return [int(pid) for pid in found if read(f"/proc/{pid}/cmdline").startswith(name)]


def read(path):
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def eventually(condition):
    give_up = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    return found


def told(result):
    return " ".join(result["notices"])


def free_mebibytes(folder):
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize / MIB


def assert_fine(result):
    assert (result["exit_code"], result["limits_hit"], result["notices"]) == (0, [], []), result["body"]


def assert_killed(result, limits_hit=("disk",)):
    assert (result["status"], result["signal"]) == ("signalled", 9), result["body"]
    assert result["limits_hit"] == list(limits_hit)


def make_daemon(home, build, host):
    if host == "docker":
        found = subprocess.run(["docker", "image", "inspect", IMAGE], capture_output=True)
        needs(found.returncode == 0, "Docker with the base image")
    place = {"backend": "docker", "image": IMAGE} if host == "docker" else {}
    with ExitStack() as stack:
        yield Daemon(Person(home, build, USER if host == "user" else 0), stack, place)


@pytest.fixture(params=["root", "user"])
def daemon(request, home, build):
    yield from make_daemon(home, build, request.param)


@pytest.fixture(params=["root", "user", "docker"])
def any_daemon(request, home, build):
    yield from make_daemon(home, build, request.param)


def test_a_command_that_passes_the_limit_is_killed_with_its_tree_and_told_the_remedy(any_daemon):
    box = any_daemon.serve().create(limits=SMALL)
    assert_fine(any_daemon.run("for f in /tmp /dev/shm ~; do head -c 2M /dev/zero >$f/f; done", sandbox=box))
    result = any_daemon.run(f"trap '' TERM; sleep 61 & head -c 3M /dev/zero >/var/tmp/f{WAIT}", sandbox=box)
    assert_killed(result)
    assert "disk limit of 8 MiB" in told(result) and "limits.disk_bytes" in told(result)
    assert "Limit hit: disk" in result["body"]
    assert "sleep" not in any_daemon.run("cat /proc/*/comm", sandbox=box)["stdout"]["text"]


def test_a_short_command_that_ends_over_the_limit_reports_it(daemon):
    daemon.serve()
    assert daemon.run("exec fallocate -l 5M /tmp/a", limits=SMALL)["limits_hit"] == []
    assert daemon.run("fallocate -l 5M /tmp/a; fallocate -l 5M b", limits=SMALL)["limits_hit"] == ["disk"]


HIDING = {
    "empty files": "mkdir d; cd d; seq {n}00 | xargs touch; seq {n}00 | sed s/$/a/ | xargs mkdir",
    "closed folders": "mkdir -p a/b; exec 3>a/b/f; chmod 0 a/b a; head -c {n}M /dev/zero >&3",
    "deep folders": """python3 -c 'import os
for n in range(150): os.mkdir("a"); os.mkdir("d" * 200); os.mkdir("z"); os.chdir("d" * 200)
open("f", "wb").write(bytes({n} << 20))'""",
    "deleted files": "exec 3>f; rm f; head -c {n}M /dev/zero >&3",
    "unnamed files": """python3 -c 'import os, tempfile
f = tempfile.TemporaryFile(); f.write(bytes({n} << 20)); f.flush(); os.system("true{wait}")'""",
    "mapped files": """python3 -c 'import ctypes as c, os
f = os.open("/tmp", os.O_TMPFILE | os.O_RDWR); os.write(f, bytes({n} << 20))
c.CDLL(None).mmap(None, c.c_size_t({n} << 20), 3, 1, f, c.c_long(0))
os.close(f); os.system("true{wait}")'""",
    "files of a process whose first thread has ended": """python3 -c 'import ctypes, os, threading, time
def write():
    while "zombie" not in open("/proc/self/status").read(): time.sleep(.01)
    os.write(os.open("/tmp", os.O_TMPFILE | os.O_RDWR), bytes({n} << 20))
    os.system("true{wait}"); os._exit(0)
threading.Thread(target=write).start(); ctypes.CDLL(None).pthread_exit(None)'""",
}


@pytest.mark.parametrize("way", HIDING)
def test_what_is_hard_to_see_counts(daemon, way):
    daemon.serve()
    assert_fine(daemon.run(HIDING[way].format(n=3, wait="; sleep .1") + "; sleep .1", limits=SMALL))
    assert_killed(daemon.run(HIDING[way].format(n=12, wait=WAIT) + WAIT, limits=SMALL))


def test_links_holes_and_a_direct_workspace_do_not_count(any_daemon):
    script = """head -c 5M /dev/zero >/tmp/f; ln /tmp/f /tmp/g; ln /tmp/f /tmp/h; ln -s /usr /tmp/usr
        truncate -s 1G /tmp/sparse; head -c 9M /dev/zero >kept; exec 3>gone; rm gone; cat kept >&3
        sleep .2"""
    assert_fine(any_daemon.serve().run(script, limits=SMALL, workspace=str(any_daemon.person.project)))


def test_staged_changes_and_scratch_share_the_limit(any_daemon):
    project = any_daemon.person.project
    any_daemon.person.shell("head -c 9M /dev/zero >hosts")
    box = any_daemon.serve().create(limits=SMALL, workspace=str(project), workspace_mode="staged")
    assert any_daemon.run("head -c 5M hosts >/tmp/f", sandbox=box)["limits_hit"] == []
    assert_killed(any_daemon.run(f"exec 3>f; rm f; head -c 5M hosts >&3{WAIT}", sandbox=box))
    assert any_daemon.run("true", sandbox=box)["limits_hit"] == []
    assert_killed(any_daemon.run(f"head -c 5M hosts >f{WAIT}", sandbox=box))


def test_one_fallocate_cannot_pass_the_limit(any_daemon):
    box = any_daemon.serve().create(limits=SMALL)
    for size in ("9M", "4097M"):
        result = any_daemon.run(f"fallocate -l {size} f", sandbox=box)
        assert (result["exit_code"], result["limits_hit"]) == (1, ["disk"])
        assert "disk limit of 8 MiB" in told(result)
    assert any_daemon.run("du -k f", sandbox=box)["stdout"]["text"] == "0\tf\n"
    assert_fine(any_daemon.run("fallocate -l 7M f && fallocate -p -l 1G f", sandbox=box))


def test_a_sandbox_over_its_limit_can_read_and_delete_but_not_keep_growing(any_daemon):
    box = any_daemon.serve().create(limits=SMALL)

    def run(command):
        return any_daemon.run(command, sandbox=box)

    assert run("echo kept >f; fallocate -l 5M a; fallocate -l 5M b")["limits_hit"] == ["disk"]
    results = [run(f"head -c 100K /dev/zero >small{n}") for n in range(12)]
    assert results[-1]["limits_hit"] == ["disk"]
    assert run("head -c 1M /dev/zero >>f")["limits_hit"] == ["disk"]
    assert run("mkdir d")["limits_hit"] == ["disk"]
    with pytest.raises(Refused, match="TOO_LARGE"):
        any_daemon.call("exec", sandbox=box, code="1", language="python", context="c")
    look = run("cat f; du -sk . 2>/dev/null")
    assert (look["exit_code"], look["limits_hit"]) == (0, []) and "can read and delete" in told(look)
    assert look["stdout"]["text"].startswith("kept\n") and int(look["stdout"]["text"].split()[1]) < 11 << 10
    assert_fine(run("rm a"))
    assert_fine(run("mkdir d; head -c 1M /dev/zero >d/f"))


def test_one_command_can_make_room_and_use_it(daemon):
    box = daemon.serve().create(limits=SMALL)
    assert daemon.run("fallocate -l 5M a; fallocate -l 5M b", sandbox=box)["limits_hit"] == ["disk"]
    assert_fine(daemon.run("rm a b && head -c 6M /dev/zero >c", sandbox=box))


def test_a_service_that_passes_the_limit_is_stopped_and_a_quiet_one_is_not(daemon):
    project = daemon.person.project
    box = daemon.serve().create(limits=SMALL, workspace=str(project))
    service = (
        "(until [ -e go ]; do sleep .02; done; head -c 9M /dev/zero >/tmp/big; sleep 60) >/dev/null 2>&1 &"
    )
    assert_fine(daemon.run(service + " echo $! >/tmp/pid", sandbox=box))
    assert_killed(daemon.run(f"head -c 9M /dev/zero >/tmp/f{WAIT}", sandbox=box))
    assert_fine(daemon.run("rm /tmp/f; kill -0 $(cat /tmp/pid)", sandbox=box))
    daemon.person.shell("touch go")
    eventually(lambda: daemon.call("sandbox.list")["sandboxes"][0]["state"] == "stopped")
    result = daemon.run("rm /tmp/big", sandbox=box)
    assert (result["exit_code"], result["limits_hit"]) == (0, [])
    assert "services were stopped" in told(result) and "disk limit" in told(result)


def test_code_in_a_context_is_held_too(daemon):
    box = daemon.serve().create(limits=SMALL)

    def write(mebibytes, seconds):
        code = f"import time; f = open('f', 'wb'); f.write(bytes({mebibytes} << 20)); time.sleep({seconds})"
        return daemon.call("exec", sandbox=box, code=code, language="python", context="c")

    assert_fine(write(5, 0))
    assert_killed(write(9, 60))


def test_transfers_that_do_not_fit_are_refused(daemon):
    box = daemon.serve().create(limits={"disk_bytes": 2 * MIB}, workspace=str(daemon.person.project))
    piece = "x" * (600 << 10)
    for name in ("/tmp/a", "/tmp/b", "in", "the", "direct", "/workspace/too"):
        daemon.call("file.write", sandbox=box, path=name, text=piece)
    daemon.call("file.write", sandbox=box, path="/tmp/c", text=piece, offset=0, more=True)
    with pytest.raises(Refused, match=r"TOO_LARGE.*disk limit of 2 MiB"):
        daemon.call("file.write", sandbox=box, path="/tmp/c", text=piece, offset=len(piece))

    daemon.person.shell("mkdir folder; head -c 1M /dev/zero >folder/f")
    daemon.person.env["PINFOLD_SOCKET"] = str(daemon.person.home / "socket")
    put = [daemon.person.pinfold, "sandbox", "write-folder", box, "/tmp/d", "folder"]
    assert "TOO_LARGE" in daemon.person.spawn(*put).stderr
    assert daemon.run("ls -A /tmp; rm /tmp/*", sandbox=box)["stdout"]["text"] == "a\nb\n"
    assert daemon.person.spawn(*put).returncode == 0


def test_what_a_sandbox_held_before_a_restart_still_counts(daemon):
    box = daemon.serve().create(limits={"disk_bytes": 600 * MIB}, close_on_disconnect=False)
    assert_fine(daemon.run("fallocate -l 599M a", sandbox=box))
    daemon.stop()
    assert daemon.serve().run("fallocate -l 2M b", sandbox=box)["limits_hit"] == ["disk"]


@pytest.mark.parametrize("any_daemon", ["root", "docker"], indirect=True)
def test_a_file_may_be_larger_than_the_memory_limit(any_daemon):
    script = "head -c 200M /dev/zero >/tmp/f && head -c 100M /dev/zero >/dev/shm/f && cat /tmp/f >/dev/null"
    assert_fine(any_daemon.serve().run(script, limits={"memory_bytes": 64 * MIB}))


def test_the_meter_is_confined_out_of_sight_and_gone_when_the_sandbox_is_idle(any_daemon):
    box = any_daemon.serve().create(limits=SMALL)
    running = any_daemon.start("exec", sandbox=box, command="cat; cat /proc/*/comm", stdin_open=True)
    [meter] = eventually(lambda: any_daemon.helpers("pinfold-meter"))
    eventually(lambda: "Seccomp:\t2" in read(f"/proc/{meter}/status"))
    status = dict(
        line.split(":\t", 1) for line in read(f"/proc/{meter}/status").splitlines() if ":\t" in line
    )
    read_search, ptrace, checkpoint = 1 << 2, 1 << 19, 1 << 40
    assert int(status["CapPrm"], 16) == read_search | ptrace | checkpoint
    assert "0" not in status["Uid"].split() and status["NoNewPrivs"] == "1"
    any_daemon.call("exec.stdin", request=running, eof=True)
    assert "meter" not in any_daemon.wait(running)["stdout"]["text"]
    eventually(lambda: not any_daemon.helpers("pinfold-meter"))


def test_a_sandbox_that_cannot_be_measured_does_not_go_on(daemon):
    program = Path(daemon.person.pinfold).with_name("pinfold-meter")
    program.write_text("not a program")
    daemon.serve()
    # This also shows that a short command under the default limit needs no meter.
    assert_fine(daemon.run("echo small >/tmp/f"))
    result = daemon.run("sleep 60", limits=SMALL)
    assert_killed(result, limits_hit=[])
    assert "cannot be measured" in told(result)


# These write slowly enough for a busy machine, and stop by themselves when the disk is full.
FILLERS = {
    "one file": "while head -c 1M /dev/zero; do sleep .005; done >big",
    "many files": "n=0; while head -c 1M /dev/zero >big$((n+=1)); do sleep .005; done",
}


@pytest.mark.parametrize(("kind", "filler"), [("tmpfs", "many files"), ("ext4", "one file")])
def test_a_direct_workspace_is_not_filled(any_daemon, kind, filler):
    disk = any_daemon.mount_small_disk(any_daemon.person.project, 256, kind)
    any_daemon.serve("--min-free", "200M")
    result = any_daemon.run(FILLERS[filler], workspace=str(disk))
    assert_killed(result, limits_hit=[])
    assert "disk that holds /workspace is nearly full" in told(result) and "--min-free" in told(result)
    assert 50 < free_mebibytes(disk) < 200
    tidy = "cat big* >/dev/null; echo little >note; head -c 40M /dev/zero >/tmp/elsewhere; rm big*"
    assert_fine(any_daemon.run(tidy, workspace=str(disk)))


def test_the_state_folders_disk_is_not_filled(daemon):
    disk = daemon.mount_small_disk(daemon.state, 256, "ext4")
    box = daemon.serve("--min-free", "200M").create()
    refused = daemon.run("fallocate -l 150M f", sandbox=box)
    assert refused["exit_code"] == 1 and "little free space" in told(refused)
    result = daemon.run(FILLERS["many files"], sandbox=box)
    assert_killed(result, limits_hit=[])
    assert "disk that holds the sandbox's files is nearly full" in told(result)
    assert 50 < free_mebibytes(disk) < 200
    assert_fine(daemon.run("echo little >note; rm big*", sandbox=box))


def test_a_transfer_does_not_fill_a_direct_workspace(daemon):
    disk = daemon.mount_small_disk(daemon.person.project, 16)
    box = daemon.serve("--min-free", "15M").create(workspace=str(disk))
    daemon.person.shell("head -c 1500K /dev/zero >../little; head -c 8M /dev/zero >../much")
    daemon.person.env["PINFOLD_SOCKET"] = str(daemon.person.home / "socket")
    write = f"$PINFOLD sandbox write {box}"
    assert "nearly full" in daemon.person.shell(f"! {write} f <../much 2>&1")
    assert daemon.person.shell(f"{write} f <../little; {write} /tmp/f <../much; ls") == "f\n"


def test_the_floor_is_a_twentieth_of_a_small_disk(daemon):
    disk = daemon.mount_small_disk(daemon.person.project, 400)
    daemon.person.shell("fallocate -l 370M there")
    daemon.serve()
    assert_fine(daemon.run("head -c 8M /dev/zero >fits", workspace=str(disk)))
    result = daemon.run(f"while head -c 256K /dev/zero; do sleep .01; done >big{WAIT}", workspace=str(disk))
    assert_killed(result, limits_hit=[])
    assert "keeps 20.0 MiB free" in told(result)


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_what_others_write_below_the_floor_ends_no_command(daemon, kind):
    disk = daemon.mount_small_disk(daemon.person.project, 256, kind)
    daemon.serve("--min-free", "1G")
    busy = "touch ready; yes | cat >/dev/null & until [ -e done ]; do echo line >>log; sleep .01; done"
    bystander = daemon.start("exec", command=busy, workspace=str(disk))
    eventually((disk / "ready").exists)
    assert_killed(daemon.run(FILLERS["one file"], workspace=str(disk)), limits_hit=[])
    daemon.person.shell("head -c 50M /dev/zero >hosts; sleep .1; touch done")
    assert_fine(daemon.wait(bystander))


def test_processes_that_end_are_not_charged_for_what_the_host_writes(daemon):
    disk = daemon.mount_small_disk(daemon.person.project, 8)
    daemon.serve("--min-free", "8M")
    # Each child spends time in the kernel as it ends, and stays a zombie for a while.
    reader = """python3 -c 'import mmap, os, time
open("ready", "w").close()
for n in range(8):
    if os.fork() == 0: kept = mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE); os._exit(0)
    time.sleep(.1)'; touch done"""
    bystander = daemon.start("exec", command=reader, workspace=str(disk))
    eventually((disk / "ready").exists)
    for _ in range(4000):
        if (disk / "done").exists():
            break
        (disk / "hosts").write_bytes(bytes(6 * MIB))
    assert_fine(daemon.wait(bystander))


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_files_that_are_allocated_and_closed_do_not_fill_a_disk(daemon, kind):
    disk = daemon.mount_small_disk(daemon.person.project, 256, kind)
    daemon.serve("--min-free", "1G")
    script = """python3 -c 'import os, time
for n in range({}):
    f = os.open(str(n), os.O_CREAT | os.O_RDWR); os.posix_fallocate(f, 0, 8 << 20)
    os.close(f); time.sleep(.1)'"""
    assert_fine(daemon.run(script.format(1), workspace=str(disk)))
    assert_killed(daemon.run(script.format(20), workspace=str(disk)), limits_hit=[])
    assert "fallocate is turned off" in told(daemon.run("fallocate -l 1M f", workspace=str(disk)))


def test_folders_that_keep_being_renamed_count(daemon):
    # Each of the nested folders has a new name by the time that a walk has listed the links beside it.
    script = """python3 -c 'import os, time
folders = [os.open(".", 0)]
for depth in range(8):
    os.mkdir("0"); open("f", "w").close()
    for n in range(1000): os.link("f", f"link{n}")
    os.chdir("0"); folders.append(os.open(".", 0))
if os.fork() == 0:
    for n in range(10**5):
        for f in folders[:-1]: os.rename(str(n), str(n + 1), src_dir_fd=f, dst_dir_fd=f)
        time.sleep(.0005)
time.sleep(.2); open("big", "wb").write(bytes(MEBIBYTES << 20)); time.sleep(SECONDS)'"""
    daemon.serve()
    for place in ({"limits": SMALL}, {"sandbox": daemon.create(limits=SMALL)}):
        assert_killed(daemon.run(script.replace("MEBIBYTES", "12").replace("SECONDS", "10"), **place))
    assert_fine(daemon.run(script.replace("MEBIBYTES", "3").replace("SECONDS", ".5"), limits=SMALL))


@pytest.mark.parametrize("lasting", [False, True])
def test_a_command_that_is_stopped_for_a_long_walk_goes_on(daemon, lasting):
    disk = daemon.mount_small_disk(daemon.state, 256, "ext4")
    daemon.serve()
    place = {"limits": SMALL, "workspace": str(daemon.person.project)}
    script = """python3 -c 'import os, signal, time
open("/tmp/f", "w").close()
for n in range(20000): os.link("/tmp/f", f"/tmp/{n}")
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT]); open("ready", "w").close()
while signal.SIGCONT not in signal.sigpending(): time.sleep(.01)'; touch done"""
    running = daemon.start(
        "exec",
        command=script,
        timeout_seconds=20,
        **({"sandbox": daemon.create(**place)} if lasting else place),
    )
    eventually((daemon.person.project / "ready").exists)
    for _ in range(100):
        if (daemon.person.project / "done").exists():
            break
        subprocess.run(["fallocate", "-l", "64M", disk / "hosts"], check=True)
        time.sleep(0.05)
        (disk / "hosts").unlink()
        time.sleep(0.05)
    assert_fine(daemon.wait(running))
