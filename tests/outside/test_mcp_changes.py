"""A model sees and takes back its own changes, and only a person applies what is staged or held."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest

RULE = 'workspaces = ["/"]\n[[profiles.p.change_rules]]\npaths = ["notes"]\naction = "confirm"'


class Host:
    def __init__(self, server):
        self.server = server
        self.instructions = self.ask("initialize", protocolVersion="2025-06-18")["instructions"]
        self.tools = {tool["name"]: tool for tool in self.ask("tools/list")["tools"]}

    def ask(self, method, **params):
        print(
            json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
            file=self.server.stdin,
            flush=True,
        )
        return next(reply for reply in map(json.loads, self.server.stdout) if "id" in reply)["result"]

    def call(self, name, fails=False, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)
        text = "\n".join(part.get("text", "") for part in result["content"])
        assert result["isError"] == fails, text
        return text

    def change_tools(self):
        return {name.removesuffix("_changes") for name in self.tools if name.endswith("_changes")}

    def leave(self):
        """Returns what the server said on stderr."""
        return self.server.communicate()[1]


@contextmanager
def hosting(person, *options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    ids = {"user": person.uid, "group": person.uid, "extra_groups": []}
    with subprocess.Popen(
        [person.pinfold, "mcp", *options], cwd=person.project, env=person.env, text=True, **pipes, **ids
    ) as server:
        yield Host(server)


@pytest.fixture
def person(person):
    person.keep_state_apart()
    return person


@pytest.fixture
def notes(person):
    person.shell("echo mine >notes")
    return person.project / "notes"


def test_a_direct_workspace_has_no_tools_for_changes(person):
    with hosting(person) as host:
        assert host.change_tools() == set() and "change" not in host.instructions


def test_a_model_undoes_its_own_tracked_changes_and_no_others(person, notes):
    others = json.loads(person.run("touch others", "--tracked", "--json").stdout)["changes"]["id"]
    with hosting(person, "--tracked") as host:
        assert host.change_tools() == {"list", "diff", "undo"} and "undo_changes" in host.instructions
        assert "change set" in host.tools["write_file"]["description"]
        assert "is applied" in host.call("write_file", path="notes", content="rewritten\n")
        host.call("exec_command", command="rm notes")
        assert "deleted notes" in host.call("list_changes") and not notes.exists()
        assert "-rewritten" in host.call("diff_changes", paths=["notes"])
        for tool in ["list_changes", "diff_changes", "undo_changes"]:
            assert "NOT_FOUND" in host.call(tool, fails=True, changes=others)
        for expected in ["rewritten\n", "mine\n"]:
            host.call("undo_changes")
            assert notes.read_text() == host.call("read_file", path="notes") == expected
        host.call("undo_changes", fails=True)
    assert (person.project / "others").exists()


@pytest.mark.parametrize("killed", [False, True])
def test_what_is_staged_outlives_the_server_which_says_how_to_review_it(person, notes, killed):
    with hosting(person, "--staged") as host:
        assert host.change_tools() == {"list", "diff", "discard"} and "are staged" in host.instructions
        host.call("exec_command", command="touch dropped")
        host.call("exec_command", command="rm notes")
        assert "1 added, 1 deleted" in host.call("discard_changes")
        assert "only the user can apply" in host.call("write_file", path="new", content="kept\n")
        assert "mine" in host.call("exec_command", command="cat notes")
        if killed:
            host.server.kill()
        said = host.leave()
    assert "pinfold changes diff" in said and ("1 added" in said or killed)
    assert person.shell("ls") == "notes\n"
    assert person.shell("$PINFOLD changes apply; ls") == "new\nnotes\n"


def test_a_model_cannot_undo_what_a_person_has_applied_of_its_staged_changes(person, notes):
    with hosting(person, "--staged") as host:
        host.call("write_file", path="notes", content="reviewed\n")
        person.shell("$PINFOLD changes apply")
        assert "not tracked" in host.call("undo_changes", fails=True)
        assert "Nothing is staged" in host.call("discard_changes")
    assert notes.read_text() == "reviewed\n"


def test_a_profiles_rule_holds_a_set_until_a_person_approves(person, notes):
    with person.served(RULE):
        with hosting(person) as host:
            assert host.change_tools() == {"list", "diff", "undo"}
            host.call("exec_command", command="rm notes")
            assert "is staged" in host.call("list_changes")
            host.call("discard_changes", fails=True)
            assert "HELD" in host.leave()
        assert notes.exists()
        with hosting(person, "--yes") as host:
            host.call("exec_command", command="rm notes")
        assert not notes.exists()


def test_a_long_list_and_diff_are_paged_without_loss(person):
    def pages(tool):
        texts = [host.call(tool)]
        while more := re.search(r"pass changes (\w+) and offset (\d+)", texts[-1]):
            texts.append(host.call(tool, changes=more[1], offset=int(more[2])))
        assert len(texts) > 1 and max(map(len, texts)) < 45_000
        return "".join(re.sub(r"\AChange set .*\n|\n\[For more, pass .*\Z", "", text) for text in texts)

    with hosting(person, "--staged") as host:
        host.call("exec_command", command="seq 250 | xargs touch; seq 20000 >long")
        assert sorted(map(int, re.findall(r"^added (\d+)$", pages("list_changes"), re.MULTILINE))) == [
            *range(1, 251)
        ]
        assert pages("diff_changes") == person.shell("$PINFOLD changes diff")
