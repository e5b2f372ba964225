"""Staged and tracked workspaces, over the wire."""

import base64
import hashlib
import io
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import tarfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from person import USER, Person, needs

EDIT = "echo new >a; rm b; echo added >c; touch -c same"
BEFORE = {"a": "old\n", "b": "notes\n", "same": "same\n"}
AFTER = {"a": "new\n", "c": "added\n", "same": "same\n"}
AWAIT_GO = "until [ -e /tmp/go ]; do sleep .01; done"


class RefusedError(Exception):
    pass


def refused(error_code, words=""):
    return pytest.raises(RefusedError, match=f"^{error_code}: .*{words}")


def wait_for(condition):
    give_up = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < give_up
        time.sleep(0.01)
    return found


def descendants(pid, name):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    for child in [int(word) for file in lists for word in file.read_text().split()]:
        with suppress(OSError):  # It has ended meanwhile.
            if name.encode() in Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0")[0]:
                yield child
            yield from descendants(child, name)


def rule(action, what):
    return f'[[profiles.p.change_rules]]\n{what}\naction = "{action}"\nreason = "house rules"\n'


class Wire:
    """One connection. With no `decision`, a question waits for `answer`."""

    def __init__(self, path, uid):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(90)
        os.setegid(uid)
        os.seteuid(uid)
        try:
            self.socket.connect(str(path))
        finally:
            os.seteuid(0)
            os.setegid(0)
        self.rest, self.last_id, self.decision = b"", 0, "approve"
        self.replies, self.questions, self.notifications, self.streams = {}, [], [], []
        self.model = []

    def send(self, **message):
        self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params=params)
        return self.last_id

    def receive_until(self, condition):
        while not condition():
            while b"\n" not in self.rest:
                data, passed, _, _ = socket.recv_fds(self.socket, 1 << 20, 1)
                assert data
                self.rest += data
                self.streams += passed
            line, self.rest = self.rest.split(b"\n", 1)
            message = json.loads(line)
            if "method" not in message:
                self.replies[message["id"]] = message
            elif "id" not in message:
                self.notifications.append(message)
            else:
                self.last_question = message["id"]
                self.questions.append(message["params"])
                if message["method"] == "model.complete":
                    self.send(id=message["id"], result={"text": self.model.pop(0)})
                elif self.decision:
                    self.answer(self.decision)

    def answer(self, decision):
        self.send(id=self.last_question, result={"decision": decision})

    def wait(self, request):
        self.receive_until(lambda: request in self.replies)
        reply = self.replies.pop(request)
        if "error" in reply:
            raise RefusedError(f"{reply['error']['data']['error_code']}: {reply['error']['message']}")
        return reply["result"]

    def call(self, method, **params):
        return self.wait(self.start(method, **params))


class Site:
    """A person's project with three files, and a daemon that `server` starts for them."""

    def __init__(self, person, server, stack):
        self.person, self.server, self.stack = person, server, stack
        self.project, self.shell = person.project, person.shell
        self.own = person.folder / "daemon"
        self.own.mkdir()
        os.chown(self.own, server, server)
        self.daemon, self.policy = None, self.own / "policy.toml"
        stack.callback(self.stop)
        self.shell("echo old >a; echo notes >b; echo same >same")

    def write_policy(self, more, name="p"):
        self.policy.write_text(
            f'version = 1\n[profiles.{name}]\ncallers = [{self.person.uid}]\nworkspaces = ["/"]\n'
            f'execute = "allow"\npermits = ["git"]\n{more}\n'
        )

    def serve(self, more="", *options):
        self.stop()
        self.write_policy(more)
        where = ["--socket", self.own / "socket", "--state-dir", self.own / "state", "--policy", self.policy]
        self.daemon = subprocess.Popen(
            [self.person.pinfold, "serve", *where, *options],
            user=self.server,
            group=self.server,
            extra_groups=[],
            env=self.person.env,
        )
        self.wire = wait_for(self.try_to_connect)
        self.call = self.wire.call

    def try_to_connect(self):
        assert self.daemon.poll() is None
        try:
            return self.connect()
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def connect(self, uid=None):
        wire = Wire(self.own / "socket", self.person.uid if uid is None else uid)
        self.stack.callback(wire.socket.close)
        return wire

    def reload(self, more, name="p"):
        self.write_policy(more, name)
        self.daemon.send_signal(signal.SIGHUP)
        digest = hashlib.sha256(self.policy.read_bytes()).hexdigest()
        wait_for(lambda: self.call("server.info")["policy"] == digest)

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            assert self.daemon.wait() == 0
            self.daemon = None

    def records(self, kind):
        texts = (file.read_text() for file in sorted((self.own / "state/audit").glob("*.jsonl")))
        records = (json.loads(line) for text in texts for line in text.split("\n")[:-1])
        return [record for record in records if record["type"] == kind]

    def place(self, mode, **more):
        return {"workspace": str(self.project), "workspace_mode": mode, "home": str(self.person.home), **more}

    def run(self, command, mode="staged", **more):
        return self.call("exec", command=command, **self.place(mode, **more))

    def stage(self, command):
        result = self.run(command)
        assert result["exit_code"] == 0, result["body"]
        return result["changes"]["id"]

    def create(self, mode, **more):
        return self.call("sandbox.create", **self.place(mode, **more))["sandbox"]

    def run_in(self, box, command, **more):
        return self.call("exec", sandbox=box, command=command, **more)

    def output_in(self, box, command):
        return self.run_in(box, command)["stdout"]["text"]

    def start_in(self, box, command, wire=None, **more):
        """Returns once the command has printed something."""
        wire = wire or self.wire
        request = wire.start("exec", sandbox=box, command=command, live_output=True, **more)
        wire.receive_until(lambda: any(note["params"]["request"] == request for note in wire.notifications))
        return request

    def listed(self, changes):
        return {file["path"]: file["change"] for file in self.call("changes.list", changes=changes)["files"]}

    def sets(self, **which):
        return self.call("changes.sets", **which)["sets"]

    def files(self):
        return {file.name: file.read_text() for file in self.project.iterdir() if file.is_file()}

    def tree(self, top=None):
        """Each path's mode, and its content or target."""
        top = top or self.project
        found = {}
        for path in top.rglob("*"):
            mode = path.lstat().st_mode
            content = path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(top))] = (mode, content)
        return found


@contextmanager
def site_of(home, build, caller, server):
    with ExitStack() as stack:
        made = Site(Person(home, build, caller), server, stack)
        made.serve()
        yield made


@pytest.fixture(params=[(0, 0), (USER, USER), (USER, 0)], ids=["root", "user", "user-of-root"])
def site(request, home, build):
    with site_of(home, build, *request.param) as made:
        yield made


@pytest.fixture(params=[0, USER], ids=["root", "user"])
def own_site(request, home, build):
    """For what does not depend on the ids in the files."""
    with site_of(home, build, request.param, request.param) as made:
        yield made


@pytest.fixture
def shared_site(home, build):
    with site_of(home, build, USER, 0) as made:
        yield made


# ---- Staged


def test_the_host_is_untouched_until_apply_and_undo_gives_it_back(site):
    result = site.run(EDIT)
    changes = result["changes"]["id"]
    assert result["changes"] == {"id": changes, "state": "staged", "added": 1, "modified": 1, "deleted": 1}
    assert site.files() == BEFORE
    assert site.listed(changes) == {"a": "modified", "b": "deleted", "c": "added"}
    assert "-old\n+new\n" in site.call("changes.diff", changes=changes)["text"]
    assert site.call("changes.apply", changes=changes)["state"] == "applied"
    assert site.files() == AFTER
    assert (site.project / "c").stat().st_uid == site.person.uid
    assert site.call("changes.undo", changes=changes)["state"] == "undone"
    assert site.files() == BEFORE
    assert site.run("cat a; touch -c a")["changes"] is None
    assert site.run("echo >d", "direct")["changes"] is None


def test_a_new_mode_for_the_workspace_itself_is_left_out_with_a_notice(site):
    site.shell("chmod 750 .")
    assert site.run("touch c")["notices"] == []
    assert "own mode" in site.run("chmod 700 .")["notices"][0]
    box = site.create("tracked")
    assert site.run_in(box, ":")["notices"] == []
    site.shell("chmod 755 .")
    notices = [site.run_in(box, command)["notices"] for command in (":", "chmod 700 .", ":")]
    assert ([len(some) for some in notices], stat.S_IMODE(site.project.stat().st_mode)) == ([0, 1, 0], 0o755)


def test_a_discarded_set_cannot_be_applied(own_site):
    site, changes = own_site, own_site.stage(EDIT)
    assert site.call("changes.discard", changes=changes)["state"] == "discarded"
    with refused("INVALID_REQUEST"):
        site.call("changes.apply", changes=changes)
    assert site.files() == BEFORE


def test_every_kind_of_change_comes_out_as_it_does_directly(site):
    site.shell("mkdir -p d/e f; echo x >d/e/x; echo y >f/y; ln -s a link; cp -a . ../twin")
    script = r"""set -e; mv d moved; rm -r f; echo file >f; rm b; mkdir b; chmod 751 same; ln -sfn same link
        head -c 999 /dev/zero >binary; echo odd >"$(printf 'n\377\nx')"; mkdir -m 700 empty"""
    first, twin = site.tree(), site.project.parent / "twin"
    site.shell(script, cwd=twin)
    changes = site.stage(script)
    site.call("changes.apply", changes=changes)
    assert site.tree() == site.tree(twin)
    site.call("changes.undo", changes=changes)
    assert site.tree() == first


def test_some_paths_are_applied_by_any_of_their_names(own_site):
    site = own_site
    changes = site.stage(r"""mkdir dir; touch 1 2 3 4 dir/5 "$(printf 'n\377"')" é""")
    odd = next(file for file in site.call("changes.list", changes=changes)["files"] if "path_base64" in file)
    assert (odd["path"], base64.b64decode(odd["path_base64"])) == (r'"n\377\""', b'n\xff"')
    assert "é" in site.listed(changes)
    paths = ["./1", f"{site.project}/2", "/workspace/3", "dir/", odd["path"]]
    assert site.call("changes.apply", changes=changes, paths=paths)["state"] == "staged"
    assert set(site.tree()) - set(BEFORE) == {"1", "2", "3", "dir", "dir/5", os.fsdecode(b'n\xff"')}
    site.call("changes.undo", changes=changes, paths=["dir/../1"])
    assert not (site.project / "1").exists()
    for path in ['"\\000"', '"\\9"', ""]:
        with refused("INVALID_REQUEST"):
            site.call("changes.apply", changes=changes, paths=[path])
    with refused("(NOT_FOUND|INVALID_REQUEST)"):
        site.call("changes.apply", changes=changes, paths=["../4"])
    site.call("changes.apply", changes=changes, paths=["."])
    assert (site.project / "4").exists()


def test_lists_and_diffs_come_in_pages(own_site):
    site, changes = own_site, own_site.stage("for n in 1 2 3 4 5; do echo é$n >$n; done")
    first = site.call("changes.list", changes=changes, max_files=3)
    rest = site.call("changes.list", changes=changes, offset=first["next_offset"])
    assert (first["eof"], rest["eof"]) == (False, True)
    assert [file["path"] for file in first["files"] + rest["files"]] == list("12345")
    text, page = "", {"next_offset": 0, "eof": False}
    while not page["eof"]:
        page = site.call("changes.diff", changes=changes, offset=page["next_offset"], max_bytes=101)
        text += page["text"]
    assert text == site.call("changes.diff", changes=changes)["text"]
    assert "é3" not in site.call("changes.diff", changes=changes, paths=["2"])["text"]


@pytest.mark.parametrize(
    ("meanwhile", "named"), [("echo mine >a", "a"), ("echo mine >c", "c"), ("echo mine >d/new", "d")]
)
def test_what_the_host_changed_meanwhile_is_a_conflict_and_nothing_is_written(own_site, meanwhile, named):
    site = own_site
    site.shell("mkdir d; touch d/old")
    changes = site.stage(EDIT + "; rm -r d")
    site.shell(meanwhile)
    mine = site.tree()
    with refused("CONFLICT", f"since: {named}"):
        site.call("changes.apply", changes=changes)
    assert site.tree() == mine
    site.call("changes.apply", changes=changes, paths=["b"])
    assert "b" not in site.files()


def test_an_undo_is_as_careful(own_site):
    site, changes = own_site, own_site.stage(EDIT)
    site.call("changes.apply", changes=changes)
    site.shell("echo mine >c")
    with refused("CONFLICT", "since: c"):
        site.call("changes.undo", changes=changes)
    assert site.files() == AFTER | {"c": "mine\n"}


def test_an_edit_during_the_command_is_a_conflict_even_if_other_calls_follow_it(site):
    box = site.create("tracked")
    command = site.start_in(box, f"was=$(cat a); echo read; {AWAIT_GO}; echo $was more >a")
    site.shell("echo mine >a")
    site.call("file.write", sandbox=box, path="/tmp/other", text="")
    site.call("file.write", sandbox=box, path="/tmp/go", text="")
    site.wire.wait(command)
    assert site.files()["a"] == "mine\n"
    (held,) = site.sets()
    with refused("CONFLICT", "since: a"):
        site.call("changes.apply", changes=held["id"])
    assert site.run_in(box, "echo more >>a")["changes"]["state"] == "applied"
    assert site.files()["a"] == "mine\nmore\n"


def test_a_folder_that_the_host_swaps_during_the_command_keeps_its_files(site):
    site.shell(
        "mkdir src ../new; echo old | tee src/a >src/b; echo mine | tee ../new/a ../new/b >../new/notes"
    )
    box = site.create("tracked")
    command = site.start_in(box, "echo more >>src/a; echo written; read go", stdin_open=True)
    site.shell("mv src ../old; mv ../new src; touch src/later; rm src/later")
    before = site.tree()
    site.call("exec.stdin", request=command, text="\n")
    assert "CONFLICT" in site.wire.wait(command)["body"]
    assert site.tree() == before
    assert site.run_in(box, "cat src/notes >>src/a")["changes"]["state"] == "applied"
    assert (site.project / "src/a").read_text() == "mine\nmine\n"


def test_a_file_that_the_host_deletes_during_the_command_is_a_conflict(site):
    box = site.create("staged")
    command = site.start_in(box, "echo more >>a; echo new >c; echo written; read go", stdin_open=True)
    site.shell("rm a")
    site.call("exec.stdin", request=command, text="\n")
    site.wire.wait(command)
    with refused("CONFLICT", "since: a"):
        site.call("changes.apply", changes=site.sets()[0]["id"])
    site.call("changes.apply", changes=site.sets()[0]["id"], paths=["c"])
    assert "a" not in site.files()


def test_the_body_tells_what_changed_in_a_few_lines_even_in_a_preview(own_site):
    site = own_site
    script = r"git init -q; git add .; touch $(seq 300) $(printf '0\033'); seq 9000"
    result = site.run(script, body_limits={"max_chars": 2000, "preview_chars": 100})
    summary = result["body"].split("Preview:")[0]
    assert f"\nChange set {result['changes']['id']} is staged" in summary
    assert '  added "0\\033"\n  added 1\n' in summary
    assert "and 291 more\n" in summary
    assert ".git" not in summary
    assert len(summary) < 500


def test_a_lasting_sandbox_keeps_its_changes_in_view_and_follows_the_host(site):
    box = site.create("staged")
    site.run_in(box, "echo one >c; cat same; ls late")
    site.shell("echo edited >x; mv x same; echo late >late")
    second = site.run_in(box, "echo two >>c; rm b; cat c same late")
    assert second["stdout"]["text"] == "one\ntwo\nedited\nlate\n"
    changes = second["changes"]["id"]
    site.call("changes.apply", changes=changes)
    assert (site.files()["c"], "b" in site.files()) == ("one\ntwo\n", False)
    site.call("changes.undo", changes=changes)
    assert base64.b64decode(site.call("file.read", sandbox=box, path="b")["base64"]) == b"notes\n"
    site.call("changes.discard", changes=site.run_in(box, "echo gone >a")["changes"]["id"])
    assert site.output_in(box, "cat a; ls") == "old\na\nb\nlate\nsame\n"


def test_a_sandbox_from_stock_sees_the_host_as_it_is_now(own_site):
    site = own_site

    def from_stock():
        site.shell("date +%N >x; mv x a")
        result = site.run("cat a; echo more >>a", "tracked")
        assert site.files()["a"] == result["stdout"]["text"] + "more\n"
        return result["stock"]

    wait_for(from_stock)


def test_sets_outlast_their_sandbox_and_daemon(site):
    box = site.create("staged")
    changes = site.run_in(box, EDIT)["changes"]["id"]
    site.call("sandbox.close", sandbox=box)
    idle = site.create("staged", idle_timeout_seconds=1)
    site.run_in(idle, "touch d")
    wait_for(lambda: not site.call("sandbox.list")["sandboxes"])
    site.serve()
    assert [found["sandbox"] for found in site.sets(workspace=f"{site.project}/")] == [idle, box]
    assert [found["id"] for found in site.sets(sandbox=box)] == [changes]
    assert site.sets(workspace="/elsewhere") == []
    site.call("changes.apply", changes=changes)
    assert site.files() == AFTER


def test_the_command_line_needs_no_daemon(person):
    person.shell("""echo old >a; $PINFOLD run --staged -c 'echo new >a'; grep old a
        $PINFOLD changes diff | grep '^+new'; $PINFOLD changes apply; grep new a
        $PINFOLD changes undo; grep old a""")


def test_a_set_belongs_to_its_caller(shared_site):
    site = shared_site
    site.serve('[profiles.other]\ncallers = [61002]\nworkspaces = ["/"]')
    changes, other = site.stage(EDIT), site.connect(61002)
    assert other.call("changes.sets")["sets"] == []
    for method in ["list", "diff", "apply", "undo", "discard"]:
        for name in [changes, f"../{USER}/{changes}"]:
            with refused("NOT_FOUND"):
                other.call(f"changes.{method}", changes=name)
    assert site.call("changes.apply", changes=changes)["state"] == "applied"


def test_at_the_quota_the_command_fails_plainly_and_no_staged_set_is_dropped(own_site):
    site = own_site
    site.serve("", "--changes-quota", "1M")
    kept = site.stage("head -c 600K /dev/urandom >kept")
    box = site.create("staged")
    result = site.run_in(box, "head -c 600K /dev/urandom >later")
    assert (result["exit_code"], result["error_code"], result["changes"]) == (0, "COMMAND_FAILED", None)
    assert "No change set could be made" in result["body"]
    assert "quota" in result["body"]
    with pytest.raises(RefusedError, match="no change set could be made"):
        site.call("file.write", sandbox=box, path="more", text="")
    assert site.listed(kept) == {"kept": "added"}
    site.call("changes.discard", changes=kept)
    assert set(site.listed(site.run_in(box, ":")["changes"]["id"])) == {"later", "more"}
    # A fresh sandbox has no later chance, so its set is kept. Nothing more starts then.
    assert site.listed(site.stage("head -c 600K /dev/urandom >last")) == {"last": "added"}
    with refused("BUSY", "fill the quota"):
        site.run("echo ran")
    with refused("BUSY", "fill the quota"):
        site.create("staged")
    site.call("changes.discard", changes=site.sets()[0]["id"])
    assert site.run("echo ran")["stdout"]["text"] == "ran\n"


# ---- Tracked


def test_each_tracked_command_is_applied_and_can_be_undone(site):
    box = site.create("tracked")
    first = site.run_in(box, EDIT)
    assert (first["changes"]["state"], site.files()) == ("applied", AFTER)
    assert "is applied" in first["body"]
    second = site.run_in(box, "echo more >>c")["changes"]["id"]
    assert site.listed(second) == {"c": "modified"}
    for changes in [second, first["changes"]["id"]]:
        site.call("changes.undo", changes=changes)
    assert site.files() == BEFORE
    assert site.output_in(box, "cat a b; ls") == "old\nnotes\na\nb\nsame\n"


def test_a_tracked_sandbox_outlasts_the_replacing_of_its_layer(own_site):
    site, box = own_site, own_site.create("tracked")
    site.run_in(box, "echo own >/tmp/own; mkdir d; cd d; touch $(seq 400)")
    assert site.output_in(box, "cat /tmp/own; rm d/1; ls d | wc -l") == "own\n399\n"
    assert len(site.tree(site.project / "d")) == 399


def test_writes_code_and_detached_commands_make_sets_too(own_site):
    site, box = own_site, own_site.create("tracked")
    assert "changes" not in site.call("file.write", sandbox=box, path="w", text="1", more=True)
    written = site.call("file.write", sandbox=box, path="w", text="2", offset=1)
    assert site.listed(written["changes"]["id"]) == {"w": "added"}

    request = site.wire.start("folder.write", sandbox=box, path="dir", stream=True)
    site.wire.receive_until(lambda: site.wire.streams)
    with socket.socket(fileno=site.wire.streams.pop()) as stream, io.BytesIO() as archive:
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.addfile(tarfile.TarInfo("inner"))
        stream.sendall(archive.getvalue())
        stream.shutdown(socket.SHUT_WR)
        assert site.listed(site.wire.wait(request)["changes"]["id"]) == {"dir/inner": "added"}

    for name in ["k1", "k2"]:
        coded = site.call("exec", sandbox=box, context="main", code=f"open('{name}', 'w').close()")
        assert site.listed(coded["changes"]["id"]) == {name: "added"}
    detached = site.run_in(box, "touch late", detach=True)
    assert site.call("exec.wait", execution=detached["id"])["result"]["changes"]["state"] == "applied"
    assert site.files() == BEFORE | {"w": "12", "k1": "", "k2": "", "late": ""}


def test_a_loops_model_is_told_what_its_step_changed(own_site):
    site = own_site
    site.wire.model = [json.dumps({"type": "code", "language": "python", "code": "open('c', 'w')"}), "Done."]
    site.call("codeact.run", task="Make c.", react=True, **site.place("tracked"))
    assert "  added c\n" in site.wire.questions[-1]["messages"][-1]["content"]
    assert site.files() == BEFORE | {"c": ""}


def test_a_sandbox_whose_helper_has_died_says_how_to_go_on_and_loses_nothing(own_site):
    site, box = own_site, own_site.create("staged")
    command = site.start_in(box, "touch c; echo; read go", stdin_open=True)
    (helper,) = descendants(site.daemon.pid, "pinfold-changes")
    os.kill(helper, signal.SIGKILL)
    site.call("exec.stdin", request=command, text="\n")
    assert "No change set could be made" in site.wire.wait(command)["body"]
    with refused("COMMAND_UNAVAILABLE", "sandbox.snapshot"):
        site.run_in(box, ":")
    site.call("sandbox.snapshot", sandbox=box)
    assert site.listed(site.run_in(box, ":")["changes"]["id"]) == {"c": "added"}


def test_an_apply_whose_reply_is_lost_is_not_said_to_have_failed(own_site):
    needs(shutil.which("strace"), "strace")
    site, box = own_site, own_site.create("tracked")
    command = site.start_in(box, "echo new >a; echo; read go", stdin_open=True)
    (helper,) = descendants(site.daemon.pid, "pinfold-changes")
    # Only an apply waits for the disk, so this ends the helper at a point where it cannot yet have answered.
    kill = ["strace", "-o/dev/null", "-etrace=fdatasync", "-einject=fdatasync:signal=KILL", f"-p{helper}"]
    with subprocess.Popen(kill, stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        site.call("exec.stdin", request=command, text="\n")
        result = site.wire.wait(command)
        tracer.terminate()
    assert "not applied" not in result["body"].lower()
    assert f"pinfold changes list {result['changes']['id']}" in result["body"]
    assert (result["changes"]["state"], site.sets()[0]["state"]) == ("unknown", "staged")


def test_a_command_that_is_cut_short_still_makes_its_set(own_site):
    site, box = own_site, own_site.create("tracked")
    cancelled = site.start_in(box, "touch cancelled; echo; sleep 99")
    site.call("cancel", request=cancelled)
    assert site.wire.wait(cancelled)["changes"]["state"] == "applied"
    stopped = site.start_in(box, "touch stopped; echo; sleep 99")
    site.call("sandbox.stop", sandbox=box)
    assert site.wire.wait(stopped)["changes"]["state"] == "applied"
    leaving = site.connect()
    leaving.start("exec", command="touch left; echo; sleep 99", live_output=True, **site.place("tracked"))
    leaving.receive_until(lambda: leaving.notifications)
    leaving.socket.close()
    wait_for((site.project / "left").exists)
    assert set(site.files()) == {*BEFORE, "cancelled", "stopped", "left"}


def test_a_set_is_of_one_moment_while_a_service_runs(site):
    box = site.create("tracked")
    site.run_in(
        box, "mkdir d; (n=0; while :; do n=$((n+1)); echo $n >>d/1; echo $n >>d/2; done) >/tmp/o 2>&1 &"
    )
    for _ in range(5):
        result = site.run_in(box, "n=$(cat d/2 | wc -l); until [ $(cat d/2 | wc -l) -gt $n ]; do :; done")
        assert result["changes"]["state"] == "applied", result["body"]
        one, two = (len((site.project / "d" / name).read_text().split()) for name in "12")
        assert one - two in (0, 1)


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_what_a_service_leaves_is_taken_at_the_end(own_site, ending):
    site = own_site
    site.serve(rule("confirm", 'paths = ["guarded"]'))
    for name in ["free", "guarded"]:
        box = site.create("tracked")
        site.run_in(box, f"(until [ -e /tmp/go ]; do sleep .01; done; touch {name} /tmp/done) >/tmp/o 2>&1 &")
        # Only the last chunk of a write makes a set, but the first one makes the folders on its way.
        site.call("file.write", sandbox=box, path="/tmp/go/x", text="", more=True)

        def is_done(box=box):
            try:
                return site.call("file.read", sandbox=box, path="/tmp/done")
            except RefusedError:
                return None

        wait_for(is_done)
        assert site.sets(sandbox=box) == []
        site.call(f"sandbox.{ending}", sandbox=box)
    assert [found["state"] for found in site.sets()] == ["staged", "applied"]
    assert (set(site.files()), site.wire.questions) == ({*BEFORE, "free"}, [])
    assert len(site.records("changes.create")) == 2


# ---- The policy


def test_a_denied_set_is_held_leaves_the_view_and_cannot_be_applied_by_hand(own_site):
    site = own_site
    site.serve(rule("deny", 'paths = ["b"]'))
    box = site.create("tracked")
    result = site.run_in(box, EDIT)
    assert (result["exit_code"], result["changes"]["state"], site.files()) == (0, "staged", BEFORE)
    assert "house rules" in result["notices"][0]
    assert site.output_in(box, "cat a b") == "old\nnotes\n"
    for paths in [{}, {"paths": ["b"]}, {"paths": [f"{site.project}/./b"]}]:
        with refused("POLICY_DENIED", "house rules"):
            site.call("changes.apply", changes=result["changes"]["id"], **paths)
    site.call("changes.apply", changes=result["changes"]["id"], paths=["c"])
    assert site.files() == BEFORE | {"c": "added\n"}
    with refused("POLICY_DENIED", "direct"):
        site.run(EDIT, "direct")


def test_a_later_set_does_not_carry_a_denied_one_past_the_rules(own_site):
    site = own_site
    site.serve(rule("deny", 'paths = ["b"]'))
    box = site.create("staged")
    site.run_in(box, "rm b")
    with refused("POLICY_DENIED"):
        site.call("changes.apply", changes=site.run_in(box, "touch c")["changes"]["id"])
    assert site.files() == BEFORE


def test_deletions_count_over_the_whole_set_and_for_an_undo_too(own_site):
    site = own_site
    site.serve(rule("deny", "max_deleted = 1"))
    held = site.run("rm a b; touch c", "tracked")["changes"]
    assert held["state"] == "staged"
    with refused("POLICY_DENIED", "deleting 2 files"):
        site.call("changes.apply", changes=held["id"], paths=["a"])
    site.call("changes.apply", changes=held["id"], paths=["c"])
    added = site.run("rm a; touch d e", "tracked")["changes"]
    assert added["state"] == "applied"
    with refused("POLICY_DENIED", "deleting 2 files"):
        site.call("changes.undo", changes=added["id"], paths=["d"])
    site.call("changes.undo", changes=added["id"], paths=["a"])
    assert set(site.files()) == {*BEFORE, "c", "d", "e"}


def test_the_approver_sees_what_a_rule_matched_first_and_only_a_yes_applies_it(own_site):
    site = own_site
    site.serve(rule("confirm", 'paths = ["same"]'))
    site.wire.decision = "reject"
    result = site.run("seq 200000 >0; echo changed >same", "tracked")
    assert (result["changes"]["state"], site.files()) == ("staged", BEFORE)
    assert "rejected" in result["notices"][0]
    (question,) = site.wire.questions
    assert (question["method"], question["changes"]) == ("changes.apply", result["changes"])
    assert [file["path"] for file in question["files"]] == ["same", "0"]
    assert "-same\n+changed\n" in question["diff"][:300]
    assert question["diff"].endswith("not shown ...]\n")
    assert not {"diff", "files"} & set(site.records("approval.request")[0])
    with refused("USER_REJECTED"):
        site.call("changes.apply", changes=result["changes"]["id"])
    site.wire.decision = "approve"
    assert site.run("echo again >same", "tracked")["changes"]["state"] == "applied"
    assert site.files() == BEFORE | {"same": "again\n"}


def test_a_waiting_approval_holds_up_nothing_and_applies_only_what_was_shown(own_site):
    site = own_site
    site.serve("concurrency = 1\n" + rule("confirm", 'paths = ["a"]'))
    box, asker = site.create("tracked"), site.connect()
    asker.decision = None
    command = asker.start("exec", sandbox=box, command="echo shown >a")
    asker.receive_until(lambda: asker.questions)
    assert site.run_in(box, "touch c")["changes"]["state"] == "applied"
    site.wire.decision = "reject"
    assert site.run_in(box, "echo sneaked >a")["changes"]["state"] == "staged"
    site.call("sandbox.stop", sandbox=box)
    site.call("sandbox.close", sandbox=box)
    asker.answer("approve")
    assert asker.wait(command)["changes"]["state"] == "applied"
    assert site.files() == BEFORE | {"a": "shown\n", "c": ""}


def test_a_conflict_or_a_new_policy_during_an_approval_keeps_the_set_staged(own_site):
    site = own_site
    site.serve(rule("confirm", 'paths = ["a"]'))
    site.wire.decision = None
    for meanwhile, reason in [
        (lambda: site.shell("echo mine >a"), "CONFLICT"),
        (lambda: site.reload(rule("deny", 'paths = ["a"]')), "POLICY_DENIED"),
    ]:
        site.wire.questions.clear()
        command = site.wire.start("exec", command="echo new >a", **site.place("tracked"))
        site.wire.receive_until(lambda: site.wire.questions)
        meanwhile()
        site.wire.answer("approve")
        result = site.wire.wait(command)
        assert (result["changes"]["state"], site.files()["a"]) == ("staged", "mine\n")
        assert reason in result["notices"][0]


def test_a_command_is_judged_by_the_policy_in_force_when_it_ends(own_site):
    site, box = own_site, own_site.create("tracked")
    command = site.start_in(box, "echo; read go; rm b", stdin_open=True)
    site.reload(rule("deny", 'paths = ["b"]'))
    site.call("exec.stdin", request=command, text="\n")
    assert (site.wire.wait(command)["changes"]["state"], site.files()) == ("staged", BEFORE)


def test_an_approver_answers_for_a_detached_command(shared_site):
    site = shared_site
    site.serve("approvers = [61002]\n" + rule("confirm", 'paths = ["a"]'))
    approver = site.connect(61002)
    detached = site.run_in(site.create("tracked"), EDIT, detach=True)
    (question,) = wait_for(lambda: approver.call("approval.list")["approvals"])
    assert (question["command"], site.files()) == (EDIT, BEFORE)
    approver.call("approval.answer", approval=question["approval"], decision="approve")
    assert site.call("exec.wait", execution=detached["id"])["result"]["changes"]["state"] == "applied"
    assert site.files() == AFTER


def test_an_apply_needs_the_sets_own_profile_and_its_leave_to_write(own_site):
    site, changes = own_site, own_site.stage(EDIT)
    for more, name in [('writes = "deny"', "p"), ("", "renamed")]:
        site.reload(more, name)
        with refused("POLICY_DENIED"):
            site.call("changes.apply", changes=changes)
        assert (len(site.listed(changes)), site.files()) == (3, BEFORE)
    site.reload('writes = "confirm"')
    site.call("changes.apply", changes=changes)
    site.call("changes.undo", changes=changes)
    assert [question["method"] for question in site.wire.questions] == ["changes.apply", "changes.undo"]


def test_the_log_has_each_path_with_its_hashes_and_who_applied_it(own_site):
    site = own_site
    result = site.run("echo new >a; touch $(seq 300)", "tracked")
    changes = result["changes"]["id"]
    site.call("changes.undo", changes=changes, paths=["a"])
    box = site.create("staged")
    site.run_in(box, "touch first")
    site.call("changes.discard", changes=site.run_in(box, "touch second")["changes"]["id"])

    *parts, _, second = site.records("changes.create")
    assert [file["path"] for file in second["files"]] == ["second"]
    assert [(part["part"], part["parts"], part["exec"]) for part in parts] == [
        (number, 2, result["id"]) for number in (1, 2)
    ]
    files = {file["path"]: file for part in parts for file in part["files"]}
    assert len(files) == 301
    assert files["a"]["sha256_before"] == hashlib.sha256(b"old\n").hexdigest()
    assert files["a"]["sha256_after"] == hashlib.sha256(b"new\n").hexdigest()
    (applied,), (undone,), (discarded,) = (site.records(f"changes.{v}") for v in ["apply", "undo", "discard"])
    for record in [parts[0], applied, undone, discarded]:
        assert (record["caller"]["uid"], record["workspace"]) == (site.person.uid, str(site.project))
    assert (applied["changes"], applied["tracked"], undone["paths"]) == (changes, True, ["a"])
    assert [record["id"] for record in site.records("changes.result")] == [applied["id"], undone["id"]]


# ---- Git

COMMIT = "git add -A; git commit -qm"


def test_a_commit_is_applied_and_undone_with_no_placeholder_left(site):
    site.shell(f"git init -q --template=; {COMMIT} first")
    first = site.tree()
    changes = site.stage(f"set -e; {EDIT}; git -c user.name=T -c user.email=t@t commit -qam second")
    assert site.tree() == first
    site.call("changes.apply", changes=changes)
    assert site.shell("git log --format=%s; git fsck; ls .git | grep -c 'commondir\\|hooks' || :") == (
        "second\nfirst\n0\n"
    )
    site.call("changes.undo", changes=changes)
    assert site.tree() == first


def test_a_worktrees_git_folder_is_staged_with_it(site):
    site.shell(f"git init -q; {COMMIT} first; git worktree add -q ../side")
    site.project = site.project.parent / "side"
    first = site.tree(site.person.home)
    changes = site.stage(f"set -e; {EDIT}; git -c user.name=T -c user.email=t@t commit -qam second")
    assert site.tree(site.person.home) == first
    assert f"{site.person.project}/.git/refs/heads/side" in site.listed(changes)
    site.call("changes.apply", changes=changes)
    assert site.shell("git log --format=%s side") == "second\nfirst\n"
    site.call("changes.undo", changes=changes)
    assert site.tree(site.person.home) == first


def test_a_lasting_sandbox_follows_the_hosts_commits_and_settings(site):
    site.shell(f"git init -q; {COMMIT} first; git config user.name First; git config user.email t@t")
    box = site.create("tracked")
    assert site.run_in(box, f"touch c; {COMMIT} second")["changes"]["state"] == "applied"
    site.shell(f"git config user.name Second; git config core.pager less; touch d; {COMMIT} third")
    result = site.run_in(box, f"touch e; {COMMIT} fourth; echo '#' >>.git/config")
    assert (result["changes"]["state"], "Read-only" in result["stderr"]["text"]) == ("applied", True)
    assert site.shell("git log --format='%s %an'; git status --short; git config core.pager") == (
        "fourth Second\nthird Second\nsecond First\nfirst Tester\nless\n"
    )


def test_renewing_a_cover_leaves_a_hidden_file_hidden(own_site):
    site = own_site
    site.shell("git init -q")
    site.serve('hidden_paths = [".git/config"]')
    box = site.create("staged")
    site.shell("git config user.name Secret")
    assert site.output_in(box, "cat .git/config a") == "old\n"


def test_gits_settings_and_hooks_reach_the_host_only_with_the_permit(site):
    site.shell("git init -q --template=")
    first = site.tree()
    script = "mkdir .git/hooks; echo : >.git/hooks/pre-commit; echo '#' >>.git/config; echo . >.git/commondir"
    box = site.create("tracked")
    for _ in range(2):
        result = site.run_in(box, script)
        assert (site.tree(), result["changes"]) == (first, None)
        assert any("left out, as it could make the host run" in notice for notice in result["notices"])
    assert "Read-only" in result["stderr"]["text"]
    assert site.run(script, "tracked", permit=["git"])["changes"]["state"] == "applied"
    assert (site.project / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize("mode", ["staged", "tracked"])
def test_a_new_repositorys_hook_is_moved_aside_when_it_is_applied(own_site, mode):
    site = own_site
    result = site.run("git init -q new; echo : >new/.git/hooks/pre-commit", mode)
    if mode == "staged":
        assert (result["notices"], site.records("workspace.moved_aside")) == ([], [])
        result = site.call("changes.apply", changes=result["changes"]["id"])
    assert "new/.git/hooks/pre-commit could make the host run a program" in result["notices"][0]
    assert not (site.project / "new/.git/hooks/pre-commit").exists()
    assert len(site.records("workspace.moved_aside")) == 1


def test_an_undo_gives_back_the_hosts_own_hook_but_cannot_carry_one_into_a_new_repository(own_site):
    site = own_site
    site.shell("git init -q deps/clone; echo : >deps/clone/.git/hooks/pre-commit")
    first = site.tree()
    sets = [site.run(command, "tracked")["changes"]["id"] for command in ["rm -rf deps", "touch c"]]
    for changes in reversed(sets):
        assert site.call("changes.undo", changes=changes)["notices"] == []
    assert site.tree() == first

    hook = "new/.git/hooks/pre-commit"
    site.run(f"mkdir -p new/.git/hooks; echo : >{hook}", "tracked")
    removal = site.run(f"rm {hook}", "tracked")["changes"]["id"]
    site.run("git init -q new", "tracked")
    assert "moved aside" in site.call("changes.undo", changes=removal)["notices"][0]
    assert not (site.project / hook).exists()


def test_a_file_that_becomes_a_folder_counts_as_deleted(own_site):
    site = own_site
    site.serve(rule("deny", "max_deleted = 1"))
    assert site.run("rm a b; mkdir a b", "tracked")["changes"]["state"] == "staged"
    assert site.run("rm a; mkdir a; echo more >>b", "tracked")["changes"]["state"] == "applied"


@pytest.mark.parametrize("service", ["", "sleep 300 >/dev/null 2>&1 &"])
def test_what_has_been_applied_no_longer_counts_against_the_disk_limit(site, service):
    box = site.create("tracked", limits={"disk_bytes": 5 << 20})
    site.run_in(box, f"{service} true")
    for name in "fghi":
        result = site.run_in(box, f"head -c 2M /dev/urandom >{name}")
        assert (result["exit_code"], result["limits_hit"]) == (0, [])
    assert site.run_in(box, "head -c 6M /dev/urandom >/tmp/large")["limits_hit"] == ["disk"]


def test_a_folder_that_cannot_be_renamed_is_explained(own_site):
    site = own_site
    site.serve('hidden_paths = ["d/secret"]')
    site.shell("mkdir d; touch d/f")
    result = site.run("""python3 -c 'import os; os.rename("d", "e")'""")
    assert result["exit_code"] == 1
    assert "`mv`" in result["notices"][0]
    moved = site.run("mv d e")
    assert (moved["exit_code"], moved["notices"]) == (0, [])
