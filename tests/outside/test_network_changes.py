"""A list that changes, a host that is asked about, an upstream proxy, and the proxy's own faults."""

import base64
import fcntl
import os
import signal
import time

import pytest
from network_rig import ADDRESS, ANY_LIST, answer_http, greet_and_echo, hang, python, refusals, talk
from project_site import descendants, refused, wait_for


def says(site, box, port, host=ADDRESS):
    return site.output_in(box, talk(host, port)).strip()


def hold_open(site, box, port, host=ADDRESS):
    """Its command ends when the connection does, or at /tmp/go if that still works."""
    code = f"""import os
link = socket.create_connection(("{host}", {port})); link.recv(9); print("open", flush=True)
while not os.path.exists("/tmp/go"): link.sendall(b"x"); assert link.recv(1); time.sleep(.02)"""
    return site.start_in(box, python(code))


def test_a_new_list_closes_what_it_no_longer_allows_and_keeps_the_rest(any_net):
    kept, dropped, added = (any_net.listen(greet_and_echo) for _ in range(3))
    box = any_net.listed_box(f"{ADDRESS}:{kept.port}", f"{ADDRESS}:{dropped.port}")
    staying, going = hold_open(any_net, box, kept.port), hold_open(any_net, box, dropped.port)
    allow = [f"{ADDRESS}:{kept.port}", f"{ADDRESS}:{added.port}", f"good.test:{added.port}"]
    assert (
        any_net.call("sandbox.network", sandbox=box, network={"allow": allow})["enforced"]["allow"] == allow
    )
    assert any_net.wire.wait(going)["exit_code"] == 1
    assert [says(any_net, box, dropped.port), says(any_net, box, added.port, "good.test")] == [
        "ConnectionRefusedError",
        "hello",
    ]
    any_net.run_in(box, ": >/tmp/go")
    assert any_net.wire.wait(staying)["exit_code"] == 0
    assert any_net.call("sandbox.network", sandbox=box, network="none")["enforced"]["network"] == "none"
    assert says(any_net, box, kept.port) == "ConnectionRefusedError"
    assert any_net.output_in(box, "env | grep -ci proxy") == "0\n"
    assert [each["enforced"]["network"] for each in any_net.records("sandbox.network")] == ["allow", "none"]


def test_a_connection_by_name_ends_with_its_private_address(net):
    server = net.listen(greet_and_echo)
    box = net.listed_box(f"good.test:{server.port}", f"{ADDRESS}:{server.port}")
    request = hold_open(net, box, server.port, "good.test")
    net.call("sandbox.network", sandbox=box, network={"allow": [f"good.test:{server.port}"]})
    assert net.wire.wait(request)["exit_code"] == 1


def test_the_network_can_be_taken_from_a_sandbox_that_the_policy_no_longer_allows(net):
    server = net.listen(greet_and_echo)
    box = net.listed_box(f"{ADDRESS}:{server.port}")
    request = hold_open(net, box, server.port)
    net.reload(ANY_LIST + 'hidden_paths = ["a"]')
    net.call("sandbox.network", sandbox=box, network="none")
    assert net.wire.wait(request)["exit_code"] == 1


def test_a_sandbox_with_no_network_can_be_given_a_list(any_net):
    server = any_net.listen(answer_http)
    box = any_net.listed_box(network="none")
    info = any_net.call("sandbox.network", sandbox=box, network={"allow": [f"{ADDRESS}:{server.port}"]})
    only_by_variable = any_net.backend == "docker" and any_net.server != 0
    assert any("HTTPS_PROXY" in warning for warning in info["warnings"]) == only_by_variable
    url = f"http://{ADDRESS}:{server.port}/"
    assert any_net.output_in(box, f"curl -s {url}; curl -s --noproxy '*' {url}") == "ok\n" * (
        1 if only_by_variable else 2
    )


def test_the_new_list_outlasts_a_restart_and_goes_to_forks_and_a_context_outlasts_it(net):
    server = net.listen(greet_and_echo)
    box = net.listed_box(f"{ADDRESS}:{server.port}")
    net.call("exec", sandbox=box, code="kept = 7", context="c")
    net.call("sandbox.network", sandbox=box, network="none")
    assert net.call("exec", sandbox=box, code="print(kept)", context="c")["stdout"]["text"] == "7\n"
    snapshot = net.call("sandbox.snapshot", sandbox=box)["snapshot"]
    net.serve(ANY_LIST)
    for each in box, net.call("sandbox.create", snapshot=snapshot)["sandbox"]:
        assert says(net, each, server.port) == "ConnectionRefusedError"
    assert server.connections == []


def test_only_the_owner_changes_it_and_only_within_the_ceiling(net):
    with refused("INVALID_REQUEST", "cannot be changed"):
        net.call("sandbox.network", sandbox=net.listed_box(network="host"), network="none")
    net.reload('network = { allow = ["good.test"] }')
    box = net.listed_box()
    with refused("POLICY_DENIED", "does not allow other.test"):
        net.call("sandbox.network", sandbox=box, network={"allow": ["other.test"]})
    with refused("INVALID_REQUEST"):
        net.call("sandbox.network", sandbox=box, network="host")
    with refused("POLICY_DENIED", "borrowed"):
        net.call(
            "sandbox.network", sandbox=net.call("sandbox.borrow", sandbox=box)["sandbox"], network="none"
        )
    assert net.cli("sandbox", "network", box[:8], "good.test:443").returncode == 0
    assert net.records("sandbox.network")[-1]["enforced"]["allow"] == ["good.test:443"]


def asking(net, *servers):
    listed = ", ".join(f'"{ADDRESS}:{server.port}"' for server in servers)
    net.reload(f'network = {{ allow = [{listed}] }}\nunlisted_hosts = "confirm"')


def test_an_unlisted_host_is_asked_about_once(net):
    server = net.listen(greet_and_echo)
    asking(net, server)
    box = net.listed_box()
    assert [says(net, box, server.port, "good.test") for _ in range(2)] == ["hello"] * 2
    net.wire.decision = "reject"
    results = [net.run_in(box, talk("other.test", server.port)) for _ in range(2)]
    assert [refusals(result) for result in results] == [[("other.test", server.port)]] * 2
    assert [(each["method"], each["to_host"]) for each in net.wire.questions] == [
        ("network.open", "good.test"),
        ("network.open", "other.test"),
    ]
    assert len(server.connections) == 2
    assert f"good.test:{server.port} by root(0)" in net.admin("audit", "show", net.entries()[0]["id"]).stdout
    net.call("sandbox.network", sandbox=box, network="none")
    assert (says(net, box, server.port, "good.test"), len(net.wire.questions)) == ("gaierror", 2)


def test_no_approval_opens_a_private_address_that_the_profile_lacks(net):
    server = net.listen(greet_and_echo)
    asking(net)
    result = net.listed_run(talk(ADDRESS, server.port) + "\n" + talk("good.test", server.port))
    assert refusals(result) == [(ADDRESS, server.port), ("good.test", server.port)]
    assert ([each["to_host"] for each in net.wire.questions], server.connections) == (["good.test"], [])


def test_a_question_is_withdrawn_when_its_command_ends(net):
    server = net.listen(greet_and_echo)
    asking(net, server)
    net.wire.decision = None
    request = net.wire.start("exec", command=talk("good.test", server.port), **net.listing())
    net.wire.receive_until(lambda: net.wire.questions)
    net.call("cancel", request=request)
    assert net.wire.wait(request)["status"] == "cancelled"
    assert wait_for(lambda: net.records("network.decision"))[0]["message"] == "the question was withdrawn"


def be_a_proxy(server, connection):
    head = server.receive(connection)
    if b"good.test" not in head:
        connection.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
    elif head.startswith(b"CONNECT"):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nthrough\n")
    else:
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nforwarded\n")
    connection.close()


def test_an_upstream_proxy_carries_what_is_allowed_with_its_own_credentials(net):
    upstream, direct = net.listen(be_a_proxy), net.listen(greet_and_echo)
    secret = net.own / "credentials"
    secret.write_text("\ufeffproxy:s3cret\r\n")
    secret.chmod(0o600)
    net.reload(
        ANY_LIST
        + f'upstream_proxy = {{ url = "http://{ADDRESS}:{upstream.port}", '
        + f'credentials_file = "{secret}", direct = ["{ADDRESS}:{direct.port}"] }}'
    )
    script = [
        talk("good.test", 443),
        "curl -s http://good.test/a",
        "curl -s http://a.wild.test/",
        talk(ADDRESS, direct.port),
        "curl -s http://other.test/",
    ]
    result = net.listed_run(
        "\n".join(script), "good.test", "a.wild.test:80", ADDRESS, f"{ADDRESS}:{direct.port}"
    )
    assert result["stdout"]["text"].splitlines()[:3] == ["through", "forwarded", "hello"]
    assert b"GET http://good.test:80/a HTTP/1.1" in upstream.received
    assert upstream.received.count(b"Proxy-Authorization: Basic " + base64.b64encode(b"proxy:s3cret")) == 3
    assert b"other.test" not in upstream.received


def give_up_on(port, count):
    return python(f"""for _ in range({count}):
    link = socket.create_connection(("{ADDRESS}", {port})); link.sendall(b"anyone?"); link.close()""")


@pytest.mark.parametrize("stop", [False, True])
def test_clients_that_gave_up_on_a_hanging_server_keep_no_place(net, stop):
    hanging, working = net.listen(hang), net.listen(greet_and_echo)
    box = net.listed_box(f"{ADDRESS}:{hanging.port}", f"{ADDRESS}:{working.port}")
    net.run_in(box, give_up_on(hanging.port, 128))
    wait_for(lambda: len(hanging.connections) == 128)
    if stop:
        net.call("sandbox.stop", sandbox=box)
        wait_for(lambda: len(net.records("network.close")) == 128)
    assert says(net, box, working.port) == "hello"


def test_the_proxys_death_fails_only_its_connections(any_net):
    server = any_net.listen(greet_and_echo)
    box = any_net.listed_box(f"{ADDRESS}:{server.port}", f"good.test:{server.port}")
    for _ in range(2):
        request = hold_open(any_net, box, server.port)
        [proxy] = descendants(any_net.daemon.pid, "pinfold-proxy")
        os.kill(proxy, signal.SIGKILL)
        assert any_net.wire.wait(request)["exit_code"] == 1
        assert says(any_net, box, server.port, "good.test") == "hello"
    assert ["the proxy ended" in each.get("message", "") for each in any_net.records("network.close")].count(
        True
    ) == 2


def test_a_connection_is_recorded_before_it_is_made(net):
    server = net.listen(greet_and_echo)
    box = net.listed_box(f"{ADDRESS}:{server.port}")
    request = net.start_in(box, f"echo ready; read go; {talk(ADDRESS, server.port)}", stdin_open=True)
    with (net.own / "state/audit/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        net.call("exec.stdin", request=request, text="go\n")
        time.sleep(1.5)
        assert server.connections == []
    net.wire.wait(request)
    assert len(server.connections) == len(net.records("network.open"))
