"""Change sets under rules and approvers, and in the log."""

import hashlib

from project_site import AFTER, BEFORE, EDIT, refused, rule, wait_for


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


def test_a_file_that_becomes_a_folder_counts_as_deleted(own_site):
    site = own_site
    site.serve(rule("deny", "max_deleted = 1"))
    assert site.run("rm a b; mkdir a b", "tracked")["changes"]["state"] == "staged"
    assert site.run("rm a; mkdir a; echo more >>b", "tracked")["changes"]["state"] == "applied"
