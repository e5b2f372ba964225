import os
import pwd

import pytest
from support import Daemon, need_root, wait_until

import pinfold

CONFIRM = """
[profiles.careful]
callers = ["$self", "nobody"]
execute = "confirm"
writes = "confirm"
"""


@pytest.fixture
def client(folder):
    with Daemon(folder, CONFIRM) as daemon, pinfold.Client(socket=daemon.socket) as client:
        yield client


@pytest.mark.parametrize("on_approval", [None, lambda _: False, lambda _: "no"])
def test_only_true_approves(client, on_approval):
    with pytest.raises(pinfold.UserRejectedError):
        client.exec("true", on_approval=on_approval)
    assert client.exec("true", on_approval=lambda _: True).ok


def test_a_sandboxs_callback_serves_its_calls_unless_they_bring_their_own(client):
    asked = []
    box = pinfold.Sandbox(client=client, on_approval=lambda question: asked.append(question) is None)
    box.write_file("file", "text")
    assert box.start("cat file").wait().stdout.text == "text"
    with pytest.raises(pinfold.UserRejectedError):
        box.exec("true", on_approval=lambda _: False)
    assert [(each.method, each.path or each.command) for each in asked] == [
        ("file.write", "file"),
        ("exec", "cat file"),
    ]


def test_an_approver_answers_another_users_call(folder):
    need_root()
    folder.chmod(0o755)
    with Daemon(folder, CONFIRM + 'approvers = ["root"]') as daemon:
        approver = pinfold.Client(socket=daemon.socket)
        os.seteuid(pwd.getpwnam("nobody").pw_uid)
        try:
            caller = pinfold.Client(socket=daemon.socket)
        finally:
            os.seteuid(0)
        pending = []
        first = caller.start("echo first", on_approval_pending=pending.append)
        [question] = wait_until(approver.list_approvals)
        approver.approve(question)
        assert (question.command, first.wait().stdout.text) == ("echo first", "first\n")
        assert [each.approval for each in pending] == [question.approval]

        second = caller.start("echo second")
        approver.reject(wait_until(approver.list_approvals)[0].approval, "not today")
        with pytest.raises(pinfold.UserRejectedError, match="not today"):
            second.wait()


async def test_a_question_shows_the_allow_list_and_the_terminal(twins, folder):
    asked = []
    with Daemon(folder, CONFIRM + 'network = { allow = ["127.0.0.2:1", "127.0.0.2:2"] }') as daemon:
        client = await twins.client(socket=daemon.socket, on_approval=lambda each: asked.append(each) is None)
        box = await twins.sandbox(client, network={"allow": ["127.0.0.2:1"]})
        assert (await (await box.detach("true", tty=True)).wait()).ok
        with pytest.raises(pinfold.UserRejectedError):
            await box.detach("true", on_approval=lambda _: False)
    assert (asked[-1].network, asked[-1].allow, asked[-1].tty) == ("allow", ["127.0.0.2:1"], True)
