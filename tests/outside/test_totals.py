"""What all sandboxes may use together, and what an operator sees of it."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from person import USER, needs
from project_site import IMAGE, descendants, has_docker, refused, wait_for
from prometheus_client.parser import text_string_to_metric_families

MIB = 1 << 20


def hold(mebibytes, then="time.sleep(600)"):
    return f'python3 -c \'import time; x = b"x" * ({mebibytes} << 20); print("held", flush=True); {then}\''


def lasting(site, **more):
    return site.call("sandbox.create", **more)["sandbox"]


def metrics(wire):
    families = text_string_to_metric_families(wire.call("server.metrics")["text"])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def await_full(site):
    """The kernel's sums lag by up to two seconds."""
    wait_for(lambda: metrics(site.wire).get(("pinfold_memory_bytes",), 0) >= 232 * MIB)


@pytest.mark.parametrize("scope", ["host", "caller"])
def test_the_kernel_holds_sandboxes_to_a_total_of_memory(shared_site, scope):
    assert shared_site.call("exec", command=hold(300, "pass"))["exit_code"] == 0
    shared_site.reload(f'[totals.{scope}]\nmemory = "256MiB"')
    shared_site.start_in(lasting(shared_site), hold(60))
    result = shared_site.call("exec", command=hold(230, "pass"))
    assert result["exit_code"] == 137
    assert "a total in the policy" in result["body"]
    assert shared_site.call("exec", command=hold(100, "pass"))["exit_code"] == 0


def test_totals_bound_use_and_not_the_sum_of_limits(shared_site):
    shared_site.reload('[totals.host]\nmemory = "128MiB"\ndisk = "64MiB"')
    boxes = [lasting(shared_site) for _ in range(30)]
    assert [shared_site.output_in(box, "echo hi") for box in boxes] == ["hi\n"] * 30


def test_a_full_caller_is_refused_with_the_cause_and_another_is_not(shared_site):
    other = f'[profiles.q]\nextends = "p"\ncallers = [{USER + 1}]\n'
    shared_site.reload(other + '[totals.caller]\nmemory = "256MiB"')
    box = lasting(shared_site)
    shared_site.start_in(box, hold(232))
    await_full(shared_site)
    with refused("BUSY", "totals.caller.memory"):
        shared_site.call("exec", command="true")
    assert shared_site.connect(USER + 1).call("exec", command=hold(100, "pass"))["exit_code"] == 0
    shared_site.call("sandbox.stop", sandbox=box)
    assert shared_site.call("exec", command="true")["exit_code"] == 0


def test_work_waits_for_a_command_that_will_end(shared_site):
    shared_site.reload('[totals.host]\nmemory = "256MiB"')
    wire = shared_site.wire
    first = wire.start("exec", command=hold(232, "input(); time.sleep(1)"), stdin_open=True)
    await_full(shared_site)
    second = wire.start("exec", command=hold(100, "pass"))
    wire.call("exec.stdin", request=first, text="\n")
    assert wire.wait(second)["exit_code"] == 0
    assert wire.wait(first)["exit_code"] == 0


def test_memory_that_is_given_back_makes_room_at_once(shared_site):
    shared_site.reload('[totals.host]\nmemory = "256MiB"')
    wire = shared_site.wire
    for _ in range(8):
        request = wire.start("exec", command=hold(232, "input()"), stdin_open=True)
        await_full(shared_site)
        wire.call("exec.stdin", request=request, text="\n")
        # A reading while the memory is being freed is the one that the kernel may go on giving.
        while request not in wire.replies:
            metrics(wire)
        time.sleep(0.02)  # The daemon keeps a reading for half of that.
        assert metrics(wire)["pinfold_memory_bytes",] < 32 * MIB


def test_a_total_of_processors_is_shared(shared_site):
    shared_site.reload("[totals.caller]\ncpus = 0.2")
    burn = "python3 -c 'import time\nwhile time.process_time() < 0.2: pass'"
    requests = [shared_site.wire.start("exec", command=burn) for _ in range(2)]
    # The two need 0.4 s of a processor, at 20 ms in each 100 ms. Load only adds to the time.
    assert max(shared_site.wire.wait(request)["duration_seconds"] for request in requests) > 1.4


def test_the_largest_container_is_ended_past_a_total_of_memory(shared_site):
    needs(has_docker(), "a Docker engine with the base image")
    shared_site.reload('backends = ["docker"]\n[totals.host]\nmemory = "128MiB"')
    result = shared_site.call("exec", command=hold(200, "time.sleep(60)"), image=IMAGE)
    assert "totals.host.memory" in result["body"]
    assert result["status"] != "exited"


def test_a_total_of_disk_stops_the_writer_and_refuses_more_until_there_is_room(own_site):
    own_site.reload('[totals.caller]\ndisk = "64MiB"')
    first, second = lasting(own_site), lasting(own_site)
    write = "head -c 40M /dev/zero >/tmp/large; sleep {}"
    assert own_site.run_in(first, write.format(0))["limits_hit"] == []
    result = own_site.run_in(second, write.format(30))
    assert result["limits_hit"] == ["disk"]
    assert "totals.caller.disk" in result["body"]
    with refused("BUSY", "totals.caller.disk"):
        lasting(own_site)
    own_site.call("sandbox.close", sandbox=second)
    assert own_site.output_in(lasting(own_site), "echo room") == "room\n"


def write_unseen(site, box, mebibytes, then="true"):
    """It frees more in its workspace than it writes, so the disk's free space never falls."""
    site.shell(f"head -c {4 * mebibytes}M /dev/zero >ballast")
    steps = (
        "import os; out = open('/tmp/large', 'wb', 0)\n"
        f"for left in reversed(range({4 * mebibytes})):"
        " os.truncate('ballast', left << 20); out.write(bytes(1 << 18))"
    )
    return site.run_in(box, f'python3 -c "{steps}"; {then}')


def test_a_write_that_deletions_hide_counts_when_its_command_ends(own_site):
    own_site.reload('[totals.caller]\ndisk = "32MiB"')
    result = write_unseen(own_site, own_site.create("direct"), 40)
    assert result["limits_hit"] == ["disk"]
    assert "totals.caller.disk" in result["body"]


def test_a_write_that_deletions_hide_counts_while_its_command_runs(own_site):
    # Under so large a limit of its own, the sandbox would not be measured for minutes.
    own_site.reload('disk = "1024GiB"\n[totals.caller]\ndisk = "32MiB"')
    box = own_site.create("direct", limits={"disk_bytes": 1 << 40})
    result = write_unseen(own_site, box, 40, then="sleep 50")
    assert (result["status"], result["limits_hit"]) == ("signalled", ["disk"])


def test_what_an_idle_sandbox_wrote_unseen_counts_once_a_total_is_in_doubt(own_site):
    assert write_unseen(own_site, own_site.create("direct"), 40)["limits_hit"] == []
    own_site.reload('[totals.caller]\ndisk = "32MiB"')
    own_site.run_in(lasting(own_site), "true")
    wait_for(lambda: metrics(own_site.wire)["pinfold_disk_bytes",] >= 40 * MIB)
    with refused("BUSY", "totals.caller.disk"):
        lasting(own_site)


def shown_disk(site):
    return site.call("server.status")["sandboxes"][0]["usage"]["disk_bytes"]


def test_status_shows_what_an_idle_sandbox_wrote_unseen(own_site):
    write_unseen(own_site, own_site.create("direct"), 20)
    wait_for(lambda: shown_disk(own_site) >= 20 * MIB)


def test_what_a_service_writes_as_it_ends_is_counted(own_site):
    own_site.run_in(lasting(own_site), "(sleep 1; fallocate -l 20M /tmp/large) >/dev/null 2>&1 &")
    wait_for(lambda: shown_disk(own_site) >= 20 * MIB)


def test_an_idle_sandbox_is_measured_after_its_meter_has_failed_once(own_site):
    write_unseen(own_site, own_site.create("direct"), 20)
    meter = Path(own_site.person.pinfold).with_name("pinfold-meter")
    program = meter.read_bytes()
    wait_for(lambda: not list(descendants(own_site.daemon.pid, "pinfold-meter")))
    meter.write_text("not a program")
    shown_disk(own_site)
    time.sleep(0.5)  # For the walk that this has asked for to fail.
    meter.write_bytes(program)
    wait_for(lambda: shown_disk(own_site) >= 20 * MIB)


def test_the_files_of_a_lost_sandbox_count(own_site):
    write_unseen(own_site, own_site.create("direct"), 20)
    for init in list(descendants(own_site.daemon.pid, "pinfold-init")):
        with suppress(ProcessLookupError):
            os.kill(init, signal.SIGKILL)
    wait_for(lambda: own_site.call("sandbox.list")["sandboxes"][0]["state"] == "lost")
    wait_for(lambda: metrics(own_site.wire)["pinfold_disk_bytes",] >= 20 * MIB)


def test_deleting_files_makes_room_under_a_total_at_once(own_site):
    own_site.reload('[totals.caller]\ndisk = "32MiB"')
    box = lasting(own_site)
    assert own_site.run_in(box, "fallocate -l 40M /tmp/large")["limits_hit"] == ["disk"]
    assert own_site.run_in(box, "rm /tmp/large")["exit_code"] == 0
    assert own_site.output_in(lasting(own_site), "echo room") == "room\n"


def test_the_built_in_policy_has_totals(ask):
    total = ask("status").stdout.splitlines()[3].split()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert total[0] == "(host)"
    assert 0 < float(total[total.index("of") + 1].rstrip("G")) <= 0.81 * memory / (1 << 30)


def test_an_idle_sandbox_is_stopped_and_keeps_its_files(own_site):
    own_site.reload('idle_stop = "1s"')
    box = lasting(own_site)
    assert (
        own_site.output_in(box, "echo kept >/tmp/f; sleep 600 >/dev/null 2>&1 & sleep 1.5; echo busy")
        == "busy\n"
    )
    wait_for(lambda: own_site.call("sandbox.list")["sandboxes"][0]["state"] == "stopped")
    assert own_site.output_in(box, "cat /tmp/f; pgrep -c sleep") == "kept\n0\n"
    assert "idle_stop" in own_site.records("sandbox.stop")[0]["reason"]


def test_status_shows_what_a_service_uses(shared_site):
    box = lasting(shared_site, labels={"name": "web\x1b[2J"})
    service = hold(50, "[0 for _ in iter(lambda: time.sleep(0), 1) if 0]")
    shared_site.run_in(
        box,
        f"head -c 9M /dev/zero >/tmp/f; {service} >/tmp/out 2>&1 & until [ -s /tmp/out ]; do sleep .05; done",
    )

    def shown():
        [sandbox] = shared_site.call("server.status")["sandboxes"]
        return sandbox["usage"]["disk_bytes"] >= 9 * MIB and sandbox

    first = wait_for(shown)
    assert first["services"]
    assert 50 * MIB < first["usage"]["memory_bytes"] < 80 * MIB
    wait_for(lambda: shown()["usage"]["cpu_seconds"] > first["usage"]["cpu_seconds"])
    argv = [shared_site.person.pinfold, "status", "--watch", "--socket", shared_site.own / "socket"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, user=USER, group=USER) as watcher:
        rows = (line for line in watcher.stdout if line.startswith(box))
        twice = [next(rows), next(rows)]
        watcher.terminate()
    assert all("name=web\\x1b[2J" in row and " yes " in row for row in twice)


def test_metrics_have_callers_the_log_approvals_and_failed_reloads(shared_site):
    shared_site.reload(f'[profiles.q]\nextends = "p"\ncallers = [{USER + 1}]\nexecute = "confirm"\n')
    shared_site.call("exec", command="true")
    asker = shared_site.connect(USER + 1)
    asker.decision = None
    asker.start("exec", command="true")
    asker.receive_until(lambda: asker.questions)
    shared_site.policy.write_text("no policy")
    shared_site.daemon.send_signal(signal.SIGHUP)
    wait_for(lambda: metrics(shared_site.wire)["pinfold_policy_reload_failures_total",] == 1)
    seen = metrics(shared_site.wire)
    own = ("pinfold_caller_commands_total", str(USER), "p", "exited")
    assert seen[own] == seen["pinfold_approvals_waiting",] == seen["pinfold_policy_last_reload_failed",] == 1
    assert seen["pinfold_log_bytes",] > 1000
    assert {("pinfold_memory_bytes",), ("pinfold_caller_disk_bytes", str(USER))} <= seen.keys()
    assert own not in metrics(shared_site.connect(USER + 1))
