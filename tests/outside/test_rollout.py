"""Changing a policy safely: replay, warnings, profiles that extend others, and patterns."""

import json

import pytest
from person import needs
from project_site import IMAGE, has_docker, refused, rule


def command_rule(prefix, action):
    return f'[[profiles.p.rules]]\nprefix = "{prefix}"\naction = "{action}"\nreason = "house rules"\n'


def replay(site, more):
    site.write_policy(more)
    done = site.admin("policy", "replay", site.policy, "--json")
    found = [json.loads(line) for line in done.stdout.splitlines()]
    return done.returncode, [
        (each["now"], each["entry"].get("command", each["entry"]["type"])) for each in found
    ]


def test_replay_lists_what_would_now_be_refused_asked_or_warned_of(own_site):
    for command in ["git push", "git status", "ls --password=hunter2"]:
        own_site.run(command, "direct")
    own_site.run(": large", "direct", limits={"disk_bytes": 4 << 30})
    own_site.run(": env", "direct", env={"API_TOKEN": "1"})
    own_site.run("rm a", "tracked")
    own_site.run_in(own_site.create("direct"), "git push -f")
    assert replay(own_site, "") == (0, [])
    # A lower default refuses only the call that named more.
    assert replay(own_site, 'disk = "1GiB"') == (1, [("refused", ": large")])
    assert replay(own_site, 'env = { barred = ["*_TOKEN"] }') == (1, [("refused", ": env")])
    assert replay(own_site, command_rule("git push", "confirm")) == (
        1,
        [("asked", "git push"), ("asked", "git push -f")],
    )
    assert replay(own_site, command_rule("git status", "warn")) == (0, [("warned", "git status")])
    assert ("refused", "changes.create") in replay(own_site, rule("deny", 'paths = "a"'))[1]
    own_site.write_policy(command_rule("git", "deny"))
    table = own_site.admin("policy", "replay", own_site.policy).stdout
    assert "3 refused  profile 'p' (rule, line 7) denies `git`: house rules" in table


def test_a_rule_that_warns_lets_the_call_run_and_says_so(own_site):
    own_site.reload(command_rule("rm", "warn") + rule("warn", 'paths = "b"'))
    result = own_site.run("rm b", "tracked")
    assert result["changes"]["state"] == "applied"
    assert ["warns of" in notice for notice in result["notices"]] == [True, True]
    own_site.run("ls", "tracked")
    assert [entry["type"] for entry in own_site.entries("--status", "warned")] == ["changes.apply", "exec"]


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("$PYTHON -m pytest", True),
        ('"$VENV/bin/python" -m pytest', True),
        ("$GIT push", False),
        ("$VENV/bin/git push", False),
        ("X='git push'; $X now", False),
        ("$ANYTHING", False),
        ("X='git push '; $X/origin", False),
        ("$VENV/bin/python -m pytest", True),
    ],
)
def test_an_unknown_program_is_refused_only_if_it_could_be_the_rules(own_site, command, allowed):
    own_site.reload(command_rule("git push", "deny"))
    if allowed:
        assert own_site.run(command, "direct")["status"] == "exited"
    else:
        with refused("POLICY_DENIED", "git push"):
            own_site.run(command, "direct")


def test_a_profile_that_extends_another_keeps_its_masks_and_rules(own_site):
    own_site.reload(
        'hidden_paths = ["a"]\ndisk = "1GiB"\n'
        + command_rule("git push", "deny")
        + '[profiles.wider]\nextends = "p"\nhidden_paths = ["b"]\ndisk = "2GiB"\n'
    )
    result = own_site.run("cat a b same", "direct", profile="wider")
    assert (result["stdout"]["text"], result["enforced"]["disk_bytes"]) == ("same\n", 2 << 30)
    assert own_site.run("cat a b", "direct", profile="p")["stdout"]["text"] == "notes\n"
    with refused("POLICY_DENIED", "git push"):
        own_site.run("git push", "direct", profile="wider")


@pytest.mark.parametrize(("parent", "words"), [("nobody", "nobody"), ("p", "circle")])
def test_extending_nothing_or_oneself_is_an_error(own_site, parent, words):
    own_site.write_policy(f'extends = "{parent}"')
    done = own_site.person.spawn(own_site.person.pinfold, "policy", "check", own_site.policy)
    assert (done.returncode, words in done.stderr) == (1, True), done.stderr


SECRETS = (
    "mkdir -p x/y .envs; for f in .env x/y/.env.local .envs/one; do echo SECRET >$f; done; echo fine >x/env"
)
READ_ALL = "cat .env x/y/.env.local .envs/one x/env 2>/dev/null"


@pytest.mark.parametrize("mode", ["direct", "staged"])
def test_a_pattern_hides_every_match_at_any_depth(site, mode):
    site.shell(SECRETS)
    site.reload('hidden_paths = ["**/.env*"]')
    result = site.run(READ_ALL, mode)
    assert (result["stdout"]["text"], result.get("changes")) == ("fine\n", None)
    box = site.create(mode)
    site.shell("echo SECRET >x/.env.new")
    assert site.output_in(box, f"cat x/.env.new; {READ_ALL}") == "fine\n"


def test_no_link_turns_a_pattern_off(site):
    site.shell("mkdir real; echo SECRET >real/a.key; ln -s real config")
    site.reload('hidden_paths = ["**/.env*", "config/*.key"]')
    box = site.create("direct")
    assert site.output_in(box, "cat config/a.key real/a.key; ln -s .. .env.up") == ""
    site.shell("echo SECRET >.env")
    assert site.output_in(box, "cat .env a") == "old\n"


def test_a_pattern_holds_in_a_container(shared_site):
    needs(has_docker(), "a Docker engine with the base image")
    shared_site.shell(SECRETS)
    shared_site.reload('hidden_paths = ["**/.env*"]\nbackends = ["docker"]')
    assert shared_site.run(READ_ALL, "direct", image=IMAGE)["stdout"]["text"] == "fine\n"


def test_too_many_matches_refuse_the_sandbox(own_site):
    own_site.shell("seq -f .env%g 1001 | xargs touch")
    own_site.reload('hidden_paths = ["**/.env*"]')
    with refused("[A-Z_]+", "1000"):
        own_site.run("true", "direct")


def test_an_approval_needs_its_reason_where_the_profile_says_so(shared_site):
    shared_site.reload("approvers = [0]\nrequire_reason = true\n" + command_rule("rm", "confirm"))
    request = shared_site.wire.start("exec", command="rm -f nothing")
    shared_site.wire.receive_until(lambda: shared_site.wire.notifications)
    answer = {"approval": shared_site.wire.notifications[0]["params"]["approval"], "decision": "approve"}
    approver = shared_site.connect(0)
    for reason in [{}, {"reason": " "}]:
        with refused("INVALID_REQUEST", "reason"):
            approver.call("approval.answer", **answer, **reason)
    approver.call("approval.answer", **answer, reason="it is nothing")
    assert shared_site.wire.wait(request)["exit_code"] == 0
    assert shared_site.records("approval.answer")[0]["reason"] == "it is nothing"
