"""What `record` puts in the log, and that programs behave as they do without it."""

import os
import signal

import pytest
from person import USER, needs
from project_site import IMAGE, descendants, has_docker, refused, site_of, wait_for

RECORD = 'record = ["programs", "reads"]\nbackends = ["namespace", "docker"]\n'


@pytest.fixture
def recorded(shared_site):
    shared_site.reload(RECORD)
    return shared_site


def facts(site, result, what):
    [entry] = [entry for entry in site.entries() if entry["id"] == result["id"]]
    return [fact["text"] for fact in entry.get("did", []) if fact["what"] == what]


def started(site, result):
    return [text.split(" (/")[0] for text in facts(site, result, "ran")]


@pytest.mark.parametrize("mode", ["direct", "staged"])
@pytest.mark.parametrize("backend", ["namespace", "docker"])
def test_programs_and_reads_are_recorded_and_writes_are_no_reads(recorded, backend, mode):
    needs(backend != "docker" or has_docker(), "a Docker engine with the base image")
    result = recorded.run(
        "cat a /etc/passwd; echo x >b; cat /workspace/same; cat a",
        mode,
        backend=backend,
        image=IMAGE if backend == "docker" else None,
    )
    assert started(recorded, result)[1:] == ["cat a /etc/passwd", "cat /workspace/same", "cat a"]
    assert facts(recorded, result, "read") == ["a", "same"]


def test_without_record_the_story_says_what_it_lacks(shared_site):
    result = shared_site.run("cat a", "direct")
    assert shared_site.records("exec.activity") == []
    assert (
        "the programs that it started; what it read; what it changed"
        in shared_site.admin("audit", "show", result["id"]).stdout
    )
    listed = shared_site.admin("audit", "list", "--path", "a")
    assert "what 1 commands changed there" in listed.stderr
    assert "what 1 commands read there" in listed.stderr


def test_a_link_or_a_copy_hides_nothing(recorded):
    result = recorded.run("ln -s /workspace/a /tmp/link; cp /bin/cat /tmp/ls; /tmp/ls /tmp/link", "direct")
    assert facts(recorded, result, "ran")[-1] == "/tmp/ls /tmp/link (/tmp/ls)"
    assert facts(recorded, result, "read") == ["a"]


def test_commands_side_by_side_and_services_each_get_their_own(recorded):
    box = recorded.create("direct")
    recorded.run_in(box, "(until [ -e /tmp/done ]; do sleep .05; done; cat same) >/dev/null 2>&1 &")
    first = recorded.start_in(box, "echo ready; until [ -e /tmp/go ]; do sleep .05; done; cat a")
    second = recorded.run_in(box, "cat b; : >/tmp/go")
    assert facts(recorded, recorded.wire.wait(first), "read") == ["a"]
    assert facts(recorded, second, "read") == ["b"]
    recorded.run_in(box, ": >/tmp/done")
    [services] = wait_for(
        lambda: [each for each in recorded.records("exec.activity") if each.get("reads") == ["same"]]
    )
    assert services["sandbox"] == box
    assert "exec" not in services


def test_text_piped_to_a_shell_is_kept_redacted_and_other_input_is_not(recorded):
    piped = recorded.run("sh", "direct", stdin="DB_PASSWORD=hunter2 true\n")
    assert facts(recorded, piped, "piped")[0].startswith("DB_PASSWORD=[redacted] true")
    assert (
        facts(
            recorded, recorded.run("bash --version; echo ls | sh; cat", "direct", stdin="private\n"), "piped"
        )
        == []
    )
    long = recorded.run("sh", "direct", stdin=":\n" * 100_000)
    [kept] = facts(recorded, long, "piped")
    assert len(kept) < 70_000
    assert kept.endswith("[of 200000 bytes]")


def test_a_range_that_ends_while_a_command_runs_has_all_that_it_did(recorded):
    recorded.run("sleep .1; cat a", "direct")
    [entry] = recorded.entries("--path", "a", "--until", recorded.records("exec.activity")[0]["time"])
    assert entry["matched"] == ["read a"]


def test_a_flood_is_summarised_and_counted(recorded):
    recorded.shell("mkdir many; cd many; seq 4100 | xargs touch")
    result = recorded.run("cat many/* a; for n in $(seq 1100); do /bin/true $n; done", "direct")
    assert len(facts(recorded, result, "read")) == 4000
    assert len(facts(recorded, result, "ran")) == 1000
    assert {"100 reads in many", "1 read in .", "103 starts of /usr/bin/true"} <= set(
        facts(recorded, result, "left out")
    )
    assert recorded.entries("--path", "a")[0]["matched"][0].startswith("perhaps read")


@pytest.mark.parametrize(
    "script",
    [
        "mkfifo pipe; echo through >pipe & cat pipe; wait",
        "gdb -nx -batch -ex run /bin/true 2>&1 | grep -c 'exited normally'",
        "strace -o /dev/null cat a",
        """python3 -c "
import ctypes, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, True)
signal.setitimer(signal.ITIMER_REAL, 1e-4, 2e-4); libc = ctypes.CDLL(None)
print(sum(libc.close(libc.open(b'a', 0)) for _ in range(2000))); signal.setitimer(signal.ITIMER_REAL, 0)" """,
        "ls /proc/self/fd; ps -eo comm; grep -c . /proc/mounts",
    ],
    ids=["fifo", "gdb", "strace", "signals", "view"],
)
def test_programs_behave_the_same(shared_site, script):
    def outcome():
        result = shared_site.run(f"rm -f pipe; {script}", "direct")
        return result["exit_code"], result["stdout"]["text"], result["stderr"]["text"]

    plain = outcome()
    shared_site.reload(RECORD)
    assert outcome() == plain
    assert plain[0] == 0


def test_a_command_does_not_outlive_its_recorder(recorded):
    box = recorded.create("direct")
    request = recorded.start_in(box, "echo ready; sleep 60")
    [recorder] = descendants(recorded.daemon.pid, "pinfold-recorder")
    os.kill(recorder, signal.SIGKILL)
    assert "could no longer be recorded" in recorded.wire.wait(request)["body"]
    assert facts(recorded, recorded.run_in(box, "cat a"), "read") == ["a"]


def test_a_daemon_that_cannot_record_runs_nothing(home, build):
    with site_of(home, build, USER, USER) as site:
        site.reload(RECORD)
        with refused("COMMAND_UNAVAILABLE", "record"):
            site.run("true", "direct")


def test_blocked_attempts_are_recorded_with_no_setting(site):
    site.shell("git init -q")
    script = "for p in 1 2 3; do bash -c ': </dev/tcp/10.0.0.7/'$p; done; echo x >.git/hooks/pre-commit; true"
    result = site.run(script, "direct", labels={"task": "7"})
    assert facts(site, result, "blocked") == [
        "3 attempts to reach an address outside the sandbox",
        "a change to the protected .git/hooks/pre-commit",
    ]
    assert [record["labels"] for record in site.records("exec.blocked")] == [{"task": "7"}]
    assert facts(site, site.run("cat a", "direct"), "blocked") == []
