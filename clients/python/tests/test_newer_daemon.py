"""What no daemon of today sends, from a scripted one."""

import json
import socket
import threading

import pytest

import pinfold


@pytest.fixture
def scripted(folder):
    """Gives a client whose first call after `server.info` gets these messages, and then end of file."""
    received = []

    def serve(listener, messages):
        with listener, listener.accept()[0] as peer, peer.makefile("rwb", buffering=0) as lines:
            lines.write(json.dumps({"id": json.loads(lines.readline())["id"], "result": {}}).encode() + b"\n")
            received.append(json.loads(lines.readline()))
            for message in messages:
                lines.write(json.dumps(message).replace('"ID"', str(received[0]["id"])).encode() + b"\n")
                if "method" in message and "id" in message:
                    received.append(json.loads(lines.readline()))

    def start(*messages):
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(folder / "socket"))
        listener.listen()
        threading.Thread(target=serve, args=(listener, messages), daemon=True).start()
        return pinfold.Client(socket=folder / "socket"), received

    return start


def test_new_parameters_fields_and_statuses_pass_through(scripted):
    reply = {"status": "detached", "tty": {"rows": 24}, "usage": {"gpu_seconds": 2}}
    client, received = scripted({"id": "ID", "result": reply})
    result = client.exec("true", tty=True, network={"allow": ["a"]}, cwd=None)
    assert received[0]["params"] == {"command": "true", "tty": True, "network": {"allow": ["a"]}}
    assert (result.status, result.ok, result.exit_code) == ("detached", False, None)
    assert (result.tty, result.usage.gpu_seconds, result.raw) == ({"rows": 24}, 2, reply)
    assert not hasattr(result, "misspelt")


def test_a_new_error_code_is_a_plain_error(scripted):
    client, _ = scripted({"id": "ID", "error": {"message": "why", "data": {"error_code": "NEW", "more": 1}}})
    with pytest.raises(pinfold.Error, match="why") as raised:
        client.exec("true")
    assert (type(raised.value), raised.value.error_code, raised.value.data["more"]) == (
        pinfold.Error,
        "NEW",
        1,
    )


def test_a_new_notification_is_ignored_and_a_new_call_refused(scripted):
    client, received = scripted(
        {"method": "exec.resized", "params": {"request": "ID"}},
        {"id": "a", "method": "network.ask", "params": {"request": "ID"}},
        {"id": "b", "method": "ping"},
        {"id": "ID", "result": {"status": "exited", "exit_code": 0}},
    )
    assert client.exec("true").ok
    assert [(each["id"], each["error"]["code"]) for each in received[1:]] == [("a", -32601), ("b", -32601)]


@pytest.mark.parametrize("messages", [[], [["not", "a", "message"]]])
def test_a_command_in_flight_on_a_lost_connection_has_an_unknown_outcome(scripted, messages):
    client, _ = scripted(*messages)
    with pytest.raises(pinfold.CommandOutcomeUnknownError, match="may or may not"):
        client.exec("true")


def test_a_bug_in_the_daemon_is_an_internal_error(scripted):
    client, _ = scripted({"id": "ID", "error": {"message": "bug", "data": {"error_code": "INTERNAL_ERROR"}}})
    with pytest.raises(pinfold.InternalError, match="bug"):
        client.status()


@pytest.mark.parametrize("message", [["not", "a", "message"], {"id": "ID"}, {"id": "ID", "error": "text"}])
def test_a_message_that_cannot_be_read_is_an_internal_error(scripted, message):
    client, _ = scripted(message)
    with pytest.raises(pinfold.Error) as raised:
        client.status()
    assert raised.value.error_code == "INTERNAL_ERROR"


def test_a_refusal_of_the_whole_connection_is_passed_on(scripted):
    client, _ = scripted({"id": None, "error": {"message": "too many", "data": {"error_code": "BUSY"}}})
    with pytest.raises(pinfold.BusyError, match="too many"):
        client.exec("true")
