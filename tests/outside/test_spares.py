"""A spare gets its folders and limits when it is claimed, and must then be what a cold start gives."""

import contextlib
import http.server
import os
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from project_site import refused, wait_for

# Each mount point with its flags, and what a command has to work with.
SURVEY = r"""awk '{print $5, $6}' /proc/self/mountinfo | grep -v cpu/online | sort -u
pwd; ls -A /dev . ..; id; nproc
getconf _NPROCESSORS_ONLN; tr ',-' '\n\n' </sys/devices/system/cpu/online | wc -l
cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes pids/pids.max cpu/cpu.cfs_quota_us *.max
touch /new 2>&1; fallocate -l 3M /tmp/large 2>&1; head -3 /etc/passwd /etc/hosts; env | sort"""


def warm_up(site, mode="direct"):
    """With a workspace that no other request has."""
    other = site.person.home / "other"
    other.mkdir(exist_ok=True)
    os.chown(other, site.person.uid, site.person.uid)
    wait_for(lambda: site.call("exec", command=":", workspace=str(other), workspace_mode=mode)["stock"])


def from_stock(site, command, **more):
    """Only the first request with these settings counts."""
    warm_up(site, more.get("mode", "direct"))
    wait_for(lambda: site.call("server.status")["stock"] > 0)
    result = site.run(command, **{"mode": "direct", **more})
    assert result["stock"] == "sandbox", result["body"]
    return result


def helpers_named(site, name):
    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    found = []
    for pid in [grandchild for child in children(site.daemon.pid) for grandchild in children(child)]:
        with contextlib.suppress(OSError):  # It has ended meanwhile.
            if name in Path(f"/proc/{pid}/comm").read_text():
                found.append(int(pid))
    return found


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_a_claimed_spare_is_what_a_cold_start_builds(site):
    home = site.person.home
    site.shell(f"""git init -q; git add a; git commit -qm a; git worktree add -q {home}/tree
        mkdir -p sub keep {home}/other {home}/tools/inner {home}/cache {home}/.ssh; echo key >{home}/.ssh/id
        echo secret >.env; ln -s project {home}/link""")
    policy = f'hidden_paths = [".env"]\nprotected_paths = ["keep"]\nread_only_paths = ["{home}/tools/inner"]'
    # A user's daemon has no cgroup here.
    tight = {"cpus": 0.5, "memory_bytes": 64 << 20, "pids": 20} if site.server == 0 else {}
    requests = [
        {},
        {"limits": {**tight, "disk_bytes": 2 << 20}},
        {"env": {"OWN": "1"}},
        {"read_only_paths": [f"{home}/tools", f"{home}/project/sub", "/etc"]},
        {"writable_paths": [f"{home}/cache"]},
        {"writable_paths": [str(home)]},
        {"workspace": str(home)},
        {"workspace": f"{home}/tree"},
        {"workspace": f"{home}/link"},
        {"mode": "staged"},
    ]
    site.serve(policy, "--stock", "0")
    cold = [site.run(SURVEY, **{"mode": "direct", **more})["stdout"]["text"] for more in requests]
    assert all("\n/workspace rw," in text for text in cold)
    site.serve(policy)
    for more, expected in zip(requests, cold, strict=True):
        if "mode" in more:
            site.serve(policy)  # Otherwise the spares of the other kind would count as its stock.
        assert from_stock(site, SURVEY, **more)["stdout"]["text"] == expected, more


def test_the_limits_that_hold_are_those_of_the_claim(shared_site):
    hog = "python3 -c 'b = b\"x\" * (99 << 20)'"
    assert from_stock(shared_site, hog, limits={"memory_bytes": 32 << 20})["limits_hit"] == ["memory"]
    forks = "for i in $(seq 12); do sleep .2 & done; wait"
    assert from_stock(shared_site, forks, limits={"pids": 5})["limits_hit"] == ["pids"]
    assert from_stock(shared_site, f"{hog} && {forks}")["exit_code"] == 0


def test_a_spare_that_was_built_with_tight_limits_gets_wider_ones(shared_site):
    tight = {"cpus": 0.5, "memory_bytes": 32 << 20, "pids": 5, "disk_bytes": 1 << 20}
    wait_for(lambda: shared_site.run(":", "direct", limits=tight)["stock"])
    script = (
        "python3 -c 'b = b\"x\" * (99 << 20)' && fallocate -l 3M /tmp/f && echo | cat | cat | cat | cat | cat"
    )
    result = from_stock(shared_site, f"{script} && nproc")
    assert (result["exit_code"], result["limits_hit"]) == (0, [])
    assert int(result["stdout"]["text"]) == min(2, len(os.sched_getaffinity(0)))


def test_each_request_has_only_its_own_workspace_and_its_own_guard(site):
    for number in range(4):
        folder = site.person.home / f"task-{number}"
        site.shell(f"mkdir {folder}; touch {folder}/own-{number}")
        script = "ls; ls ..; git init -q && cp /bin/true .git/hooks/pre-commit"
        result = from_stock(site, script, workspace=str(folder))
        assert result["stdout"]["text"].split() == [f"own-{number}", f"task-{number}"]
        assert result["exit_code"] == 0
        assert not (folder / ".git/hooks/pre-commit").exists()
        assert (folder / ".git").stat().st_uid == site.person.uid


def test_roots_spare_is_guarded_as_the_owner_of_whichever_workspace_comes(shared_site):
    site = shared_site
    site.stop()
    site.person.uid = 0
    site.serve()
    warm_up(site)
    request = site.wire.start("exec", command="echo; sleep 60", workspace=str(site.project), live_output=True)
    site.wire.receive_until(lambda: site.wire.notifications)
    owner = site.project.stat().st_uid
    states = [Path(f"/proc/{pid}/status").read_text() for pid in helpers_named(site, "")]
    [guard] = [text for text in states if f"Uid:\t{owner}\t{owner}\t{owner}\t{owner}\n" in text]
    assert all(f"Cap{kind}:\t0000000000000000\n" in guard for kind in ("Inh", "Prm", "Eff", "Amb"))
    site.call("cancel", request=request)


def test_a_staged_spare_has_its_helper_waiting_and_each_request_its_own_changes(site):
    warm_up(site, "staged")
    wait_for(lambda: site.call("server.status")["stock"] > 0)
    # Root's helper cannot start until the owner of the folders is known.
    wait_for(lambda: site.person.uid == 0 or helpers_named(site, "pinfold-changes"))
    for name in ("first", "second"):
        changes = from_stock(site, f"touch {name}", mode="staged")["changes"]["id"]
        assert site.listed(changes) == {name: "added"}
    waiting = helpers_named(site, "")
    site.stop()
    wait_for(lambda: not any(is_running(pid) for pid in waiting))


def test_roots_tracked_spare_keeps_the_owners_entry_in_an_access_list(shared_site):
    site, owner = shared_site, shared_site.person.uid
    site.stop()
    site.person.uid = 0
    site.serve()
    # The owner, that user by number, the group, the mask and the others.
    entries = [(0x01, 6, -1), (0x02, 4, owner), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(site.project / "a", "system.posix_acl_access", access)
    changes = from_stock(site, "rm a", mode="tracked")["changes"]["id"]
    assert not (site.project / "a").exists()
    site.call("changes.undo", changes=changes)
    assert (site.project / "a").stat().st_uid == owner
    assert os.getxattr(site.project / "a", "system.posix_acl_access") == access


def test_a_layer_serves_again_but_none_of_its_scratch_folders_does(own_site):
    site = own_site
    store = site.own / "state/layers/kept"
    held, layers = [], []
    script = "mkdir /tmp/new && grep -om1 '/kept/[^/]*' /proc/self/mountinfo"
    warm_up(site)
    # A layer goes to a new spare, which waits behind all those that the stock has grown to.
    while len(layers) < 8 or len(set(layers)) == len(layers):
        assert len(layers) < 100
        wait_for(lambda: site.call("server.status")["stock"] > 0)
        request = site.wire.start(
            "exec", command=f"{script}; read go", stdin_open=True, live_output=True, **site.place("direct")
        )
        site.wire.receive_until(lambda: site.wire.notifications)
        layer = store / site.wire.notifications[0]["params"]["text"].split()[0].removeprefix("/kept/")
        # While a folder is open, no other can have its number.
        names = [".", *(f"parts/scratch/{name}" for name in ("tmp", "var-tmp", "shm", "home"))]
        opened = [os.open(layer / name, os.O_PATH) for name in names]
        for folder in opened:
            site.stack.callback(os.close, folder)
        layers.append(os.fstat(opened[0]).st_ino)
        held += [os.fstat(folder).st_ino for folder in opened[1:]]
        site.call("cancel", request=request)
        site.wire.wait(request)
        site.wire.notifications.clear()
    assert len(set(held)) == len(held)
    site.stop()
    assert not list(store.glob("*-*"))


def test_a_workspace_that_is_refused_is_refused_in_the_same_words_and_costs_one_spare(own_site):
    warm_up(own_site)
    with refused("NOT_FOUND", "open the workspace"):
        own_site.run(":", "direct", workspace=str(own_site.project / "missing"))
    with refused("POLICY_DENIED", "hidden"):
        own_site.run(":", "direct", workspace=str(own_site.own / "state"))
    from_stock(own_site, ":")


def test_a_claim_that_fails_leaves_none_of_the_guards_placeholders(own_site):
    site = own_site
    site.shell("git init -q; git init -q --separate-git-dir .git/modules-made inner")
    site.shell("mkdir .git/modules; mv .git/modules-made .git/modules/inner")
    site.shell("echo gitdir: ../.git/modules/inner >inner/.git")
    placeholder = site.project / ".git/modules/inner/commondir"
    assert from_stock(site, f"cat {placeholder}")["exit_code"] == 0
    assert not placeholder.exists()
    (site.project / ".git/commondir").unlink()
    # The guard has its folders by the time that the mounter refuses this path.
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(site.person.home / "socket"))
        warm_up(site)
        wait_for(lambda: site.call("server.status")["stock"] > 0)
        with refused("POLICY_DENIED", "socket"):
            site.run(":", "direct", read_only_paths=[server.getsockname()])
    wait_for((site.project / ".git/commondir").exists)
    guards = helpers_named(site, "pinfold-guard")
    site.stop()
    wait_for(lambda: not any(is_running(pid) for pid in guards))
    assert not placeholder.exists()


def test_a_spare_that_shows_what_the_workspace_hides_by_a_link_is_not_used(own_site):
    tools = own_site.person.home / "tools"
    own_site.shell(f"mkdir {tools}; echo secret >{tools}/key; ln -s {tools}/key .env")
    own_site.serve(f'hidden_paths = [".env"]\nread_only_paths = ["{tools}"]')
    warm_up(own_site)
    wait_for(lambda: own_site.call("server.status")["stock"] > 0)
    assert own_site.run(f"cat {tools}/key .env; echo end", "direct")["stdout"]["text"] == "end\n"


def test_a_spare_gets_an_allow_list(own_site):
    class Greeter(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Greeter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        own_site.serve(f'network.allow = ["{host}"]')
        fetch = f"curl -s --noproxy '' -o /dev/null -w '%{{http_code}}' http://{host}"
        assert from_stock(own_site, fetch, network={"allow": [host]})["stdout"]["text"] == "204"
        # A spare that is ready for a list must not serve a request that has none.
        assert own_site.run(fetch, "direct", network="none")["stdout"]["text"] == "000"
        server.shutdown()


@pytest.mark.parametrize("kind", ["shared", "unbindable"])
def test_no_mount_passes_between_a_claimed_spare_and_the_host(own_site, kind):
    inner = own_site.project / "inner"
    inner.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", f"--make-{kind}", "test", inner], check=True)
    try:
        own_site.shell("echo secret >inner/key")
        own_site.serve('hidden_paths = ["inner/key"]')
        table = Path("/proc/self/mountinfo")
        before = [line for line in table.read_text().split("\n") if str(inner) in line]
        assert from_stock(own_site, "ls inner; cat inner/key")["stdout"]["text"] == "key\n"
        assert [line for line in table.read_text().split("\n") if str(inner) in line] == before
    finally:
        subprocess.run(["umount", "--recursive", "--lazy", inner], check=True)


def test_a_mounter_that_was_killed_is_replaced(own_site):
    def mounters_after_a_request():
        # Under a user's daemon a mounter ends with its job, and the next starts with the next spare.
        warm_up(own_site)
        return helpers_named(own_site, "pinfold-mounter")

    for pid in wait_for(mounters_after_a_request):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert from_stock(own_site, "cat a")["stdout"]["text"] == "old\n"
