"""Tracked workspaces, over the wire."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import tarfile

import pytest
from person import needs
from project_site import AFTER, BEFORE, EDIT, RefusedError, descendants, refused, rule, wait_for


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


@pytest.mark.parametrize("service", ["", "sleep 300 >/dev/null 2>&1 &"])
def test_what_has_been_applied_no_longer_counts_against_the_disk_limit(site, service):
    box = site.create("tracked", limits={"disk_bytes": 5 << 20})
    site.run_in(box, f"{service} true")
    for name in "fghi":
        result = site.run_in(box, f"head -c 2M /dev/urandom >{name}")
        assert (result["exit_code"], result["limits_hit"]) == (0, [])
    assert site.run_in(box, "head -c 6M /dev/urandom >/tmp/large")["limits_hit"] == ["disk"]
