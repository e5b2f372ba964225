"""Sandboxes on stored images: the image's settings, the policy, what keeps an image, and saving one."""

import subprocess

import pytest
from image_rig import (
    BUSYBOX,
    HOSTS,
    OPEN,
    OTHER,
    PROFILE,
    Layout,
    base_layer,
    file,
    folder,
    host_of,
    image,
    link,
    tar,
)
from project_site import refused, wait_for

SERVICE = "setsid sleep 100 >/dev/null 2>&1 &"


@pytest.fixture(params=HOSTS)
def any_host(request, home, build):
    with host_of(home, build, request.param) as made:
        yield made


@pytest.fixture(params=["user-of-root", "user"])
def host(request, home, build):
    with host_of(home, build, request.param) as made:
        yield made


@pytest.fixture
def shared_host(home, build):
    with host_of(home, build, "user-of-root") as made:
        yield made


def test_env_workdir_and_user_apply_unless_the_request_has_its_own(any_host):
    caller = any_host.serve()
    settings = {"Env": ["PATH=/opt:/bin", "A=image", "B=x=y"], "WorkingDir": "/srv/app", "User": "app"}
    added = caller.add("t", image(file("opt/tool", "#!/bin/sh\necho tool", mode=0o755), **settings))
    assert (added["env"]["B"], added["workdir"], added["user"]) == ("x=y", "/srv/app", "app")
    show = "echo $(tool) $A $B $(pwd) $(id -u):$(id -g) ~; touch ~/mine /tmp/a /workspace/b"
    box = caller.create(image="t")
    for where in [{"image": "t"}] * 4 + [{"sandbox": box}]:
        assert caller.run(show, **where) == "tool image x=y /srv/app 999:998 /home/app\n"
    assert caller.call("exec", image="t", argv=["tool"])["stdout"]["text"] == "tool\n"
    caller.call("file.write", sandbox=box, path="~/sent", text="sent")
    assert caller.run("stat -c %u /home/app/sent", sandbox=box) == "999\n"

    own = {"image": "t", "env": {"A": "request"}, "cwd": "/tmp", "user": "root"}
    assert caller.run("echo $A $B $(pwd) $(id -u)", **own) == "request x=y /tmp 0\n"
    assert caller.run("echo $A $B $(pwd) $(id -u)", sandbox=caller.create(**own)) == "request x=y /tmp 0\n"
    if any_host.has_users:
        assert caller.run("id -G; stat -c %u:%g /bin/busybox ~", image="t").split() == [
            "998",
            "50",
            "0:0",
            "999:998",
        ]
        assert caller.run("stat -c %u:%g /bin/busybox /home/app", **own) == "0:0\n999:998\n"


@pytest.mark.parametrize(
    ("user", "ids"),
    [
        ("", "0:0 root"),
        ("node", "1000:1000 node"),
        ("app:extra", "999:50 app"),
        ("4242", "4242:0 "),
        ("7:8", "7:8 "),
    ],
)
def test_each_form_of_user_stands_for_the_caller_in_the_workspace(any_host, user, ids):
    caller, project = any_host.serve(), any_host.person.project
    caller.add("t", image(User=user))
    for mode in ["direct", "direct", "direct", "tracked"]:
        command = 'echo $(id -u):$(id -g) "$(whoami)" $(pwd); rm -rf made; mkdir made; echo $$ >made/file'
        assert (
            caller.run(command, image="t", workspace=str(project), workspace_mode=mode)
            == f"{ids} /workspace\n"
        )
        status = (project / "made/file").stat()
        assert (status.st_uid, status.st_gid) == (any_host.person.uid,) * 2


def test_an_image_with_no_shell_runs_argv(host):
    caller = host.serve()
    caller.add("t", Layout(tar(file("echo", BUSYBOX.read_bytes(), mode=0o755))).archive())
    assert caller.call("exec", image="t", argv=["/echo", "hi"])["stdout"]["text"] == "hi\n"
    assert caller.call("exec", image="t", command="echo hi")["status"] == "start_failed"


def test_the_images_own_files_in_scratch_folders_are_not_silently_hidden(host):
    own = [file(f"{place}/seed", place) for place in ["tmp", "var/tmp", "workspace"]]
    (host.home / "folders/operators").mkdir(parents=True)
    for layer in [base_layer(), tar(*own)]:
        subprocess.run(["tar", "-x", "-C", host.home / "folders/operators"], input=layer, check=True)
    subprocess.run(["chown", "-hR", f"{host.server}:{host.server}", host.home / "folders"], check=True)
    caller = host.serve()
    caller.add("stored", image(*own))
    command = "cat /tmp/seed /var/tmp/seed seed; rm seed; echo new | tee /tmp/new new"
    for name in ["stored", "operators"]:
        for limits in [{}, {"scratch_bytes": 1 << 20}]:
            assert caller.run(command, image=name, limits=limits) == "tmpvar/tmpworkspacenew\n"
        box = caller.create(image=name)
        caller.run(command, sandbox=box)
        fork = caller.create(snapshot=caller.call("sandbox.snapshot", sandbox=box)["snapshot"])
        assert caller.run("ls . /tmp", sandbox=fork).split() == [".:", "new", "/tmp:", "new", "seed"]
    covered = caller.call("exec", image="stored", command="ls", workspace=str(host.person.project))
    assert "files of its own in /workspace" in covered["warnings"][-1]
    assert "/workspace" not in str(caller.call("exec", image="stored", command="ls")["warnings"])


def test_the_policy_bounds_what_an_image_sets(shared_host):
    archive = image(Env=["LD_PRELOAD=x", "FIXED=image", "FREE=image", "OTHER=image"], User="app")
    shared_host.serve(OPEN.replace("own", "shared")).add("shared", archive, shared=True)
    caller = shared_host.serve(
        'images = ["*"]\nadd_images = "own"\n'
        'env = { passed = ["FREE", "LD_*"], barred = ["LD_*"], set = { FIXED = "policy" } }\n'
    )
    caller.add("own", archive)
    command = "echo $LD_PRELOAD $FIXED $FREE $OTHER $(id -u); touch made"
    result = caller.call("exec", image="own", command=command)
    assert (result["stdout"]["text"], result["exit_code"]) == ("policy image 1000\n", 0)
    assert "not as the image's user, app" in result["warnings"][-2]
    assert "LD_PRELOAD, FIXED, OTHER are not set" in result["warnings"][-1]
    assert caller.run(command, sandbox=caller.create(image="shared")) == "policy image image 1000\n"


def test_one_caller_cannot_read_or_replace_anothers_image(shared_host):
    owner = shared_host.serve()
    other = shared_host.connect(OTHER)
    secret = tar(file("note", "secret"))
    added = owner.add("t", Layout(base_layer(), secret).archive())
    assert other.names() == []
    for name in ["t", added["digest"], f"t@{added['digest']}"]:
        with refused("COMMAND_UNAVAILABLE", "there is no image"):
            other.run("cat /note", image=name)
        with refused("NOT_FOUND"):
            other.call("image.remove", name=name)
    other.add("t", image(file("note", "forged")))
    assert other.run("cat /note", image="t") == "forged"
    other.call("image.prune", all=True)
    assert owner.run("cat /note", image="t") == "secret"


def test_a_profile_says_who_may_add_and_which_shared_images_run(shared_host):
    owner = shared_host.person.uid
    keys = f'images = ["team/*"]\n[profiles.adder]\ncallers = [{owner}]\n{PROFILE}'
    keys += OPEN.replace("own", "shared")
    adder = shared_host.serve(keys)
    other = shared_host.connect(OTHER)
    adder.add("team/a", image(file("note", "shared")), shared=True, profile="adder")
    barred = adder.add("barred", image(file("note", "barred")), shared=True, profile="adder")
    adder.add("team/a", image(file("note", "own")), profile="adder")
    assert other.names() == ["team/a:latest"]
    assert other.run("cat /note", image="team/a") == "shared"
    assert adder.run("cat /note", image="team/a") == "shared"
    assert adder.run("cat /note", image="team/a", profile="adder") == "own"
    with refused("COMMAND_UNAVAILABLE", "there is no image"):
        other.run("cat /note", image=f"team/a@{barred['digest']}")
    for shared in (False, True):
        with refused("POLICY_DENIED", "add_images"):
            other.add("team/a", image(), shared=shared)
        with refused("POLICY_DENIED", "add_images"):
            other.call("image.save", sandbox=other.create(image="team/a"), name="team/b", shared=shared)
    for method, params in [("image.remove", {"name": "team/a"}), ("image.prune", {"all": True})]:
        with refused("POLICY_DENIED", "add_images"):
            other.call(method, shared=True, **params)
    with refused("BUSY", "in use"):
        adder.call("image.remove", name="team/a", shared=True, profile="adder")


def test_a_pinned_digest_decides_what_a_name_runs(shared_host):
    pinned = Layout(base_layer(), tar(file("note", "pinned")))
    caller = shared_host.serve()
    caller.add("t:1", image(file("note", "other")))
    earlier = caller.create(image="t:1")
    for pin in [pinned.manifest_digest, pinned.digest]:
        caller = shared_host.serve(
            f'images = ["t:1@{pin}"]\nadd_images = "own"\nother_users = ["namespace"]\n'
        )
        with refused("COMMAND_UNAVAILABLE", "there is no image"):
            caller.run("cat /note", image="t:1")
        with refused("POLICY_DENIED", "pins the image"):
            caller.run("cat /note", sandbox=earlier)
        assert caller.call("file.read", sandbox=earlier, path="/note")["base64"] == "b3RoZXI="
        caller.add("elsewhere", pinned.archive())
        for name in ["t:1", f"t:1@{pin}", pin]:
            assert caller.run("cat /note", image=name) == "pinned"
        with refused("POLICY_DENIED", "does not allow the image"):
            caller.run("true", image="elsewhere")
        caller.call("image.remove", name="elsewhere")
    assert shared_host.log("exec.start")[-1]["image_digest"] == pinned.digest
    assert shared_host.log("exec.result")[-1]["image_digest"] == pinned.digest


def test_an_image_in_use_cannot_be_removed(host):
    caller = host.serve()

    def check_held():
        with refused("BUSY", "in use"):
            caller.call("image.remove", name="t")
        assert caller.call("image.prune", all=True)["digests"] == []
        assert caller.call("image.list")["images"][0]["in_use"]

    caller.add("t", image(file("note", "kept")))
    running = caller.start("exec", image="t", command="echo up; cat", stdin_open=True, live_output=True)
    caller.receive_until(lambda: caller.notifications[-1]["method"] == "exec.output")
    check_held()
    caller.call("exec.stdin", request=running, eof=True)
    caller.wait(running)
    in_memory = caller.create(image="t", limits={"scratch_bytes": 1 << 20})
    check_held()
    caller.call("sandbox.close", sandbox=in_memory)

    box = caller.create(image="t")
    caller = host.serve()
    check_held()
    # With a service, the snapshot is a copy, which must keep the image too.
    caller.run(SERVICE, sandbox=box)
    snapshot = caller.call("sandbox.snapshot", sandbox=box)["snapshot"]
    caller.call("sandbox.close", sandbox=box)
    caller = host.serve()
    check_held()
    caller.call("snapshot.delete", snapshot=snapshot)

    # Spares do not count, and are not used once it has gone.
    wait_for(lambda: caller.call("exec", image="t", command="true")["stock"])
    assert len(caller.call("image.remove", name="t")["digests"]) == 1
    caller.add("t", image(file("note", "kept")))
    assert [caller.run("cat /note", image="t") for _ in range(3)] == ["kept"] * 3
    caller.call("sandbox.close", sandbox=caller.create(image="t"))
    assert len(caller.call("image.remove", name="t")["digests"]) == 1


@pytest.mark.parametrize("shared", [False, True])
def test_a_sandbox_and_its_forks_keep_their_image_when_its_name_moves(host, shared):
    keys = OPEN.replace("own", "shared")
    caller = host.serve(keys)
    old = caller.add("t", image(file("note", "old"), Env=["A=old"]), shared=shared)
    box = caller.create(image="t")
    snapshot = caller.call("sandbox.snapshot", sandbox=box)["snapshot"]
    caller.add("t", image(file("note", "new")), shared=shared)
    assert caller.call("image.prune", shared=shared)["digests"] == []
    caller = host.serve(keys)
    for sandbox in [box, caller.create(snapshot=snapshot)]:
        assert caller.run("cat /note; echo $A", sandbox=sandbox) == "oldold\n"
    assert caller.call("sandbox.list")["sandboxes"][0]["image_digest"] == old["digest"]
    newer = caller.create(image="t")
    assert caller.run("cat /note", sandbox=newer) == "new"
    with refused("INVALID_REQUEST", "its own image"):
        caller.call("sandbox.restore", sandbox=newer, snapshot=snapshot)


CHANGE = """cd /srv; rm gone nnn*; rm -r emptied; mkdir emptied; mv moved renamed
    echo more >>edited; chmod 600 mode
    echo new >new; ln new linked; ln -s new way; mkfifo pipe; touch "$(printf 'caf\\351')" café
    chown 7:8 new 2>/dev/null; echo tmp >/tmp/a; echo work >/workspace/a; echo home >/home/sandbox/a
    truncate -s 100M sparse; echo middle >>sparse; truncate -s 200M sparse hole"""
LIST = """find /srv /tmp /workspace /home ! -type d -exec stat -c '%N %F %a %u:%g %h %s' {} + | sort
    find /srv -type d | sort; cat /srv/edited /srv/renamed/in; echo $A
    dd if=/srv/sparse bs=1k skip=102400 count=1 | md5sum"""


@pytest.mark.parametrize("store", ["own", "shared"])
def test_a_saved_sandbox_gives_the_same_files(any_host, store):
    caller = any_host.serve(OPEN.replace("own", "shared"))
    names = ["gone", "emptied/a", "moved/in", "edited", "mode", "untouched", "n" * 255]
    files = [folder("srv"), *(file(f"srv/{name}", name) for name in names), file("large", bytes(1 << 20))]
    base = caller.add("base", image(*files, Env=["A=kept"], Entrypoint=["false"]), shared=store == "shared")
    box = caller.create(image="base", env={"SECRET": "not for the image"})
    caller.run(CHANGE, sandbox=box)
    if store == "own":
        caller.run(SERVICE, sandbox=box)
    expected = caller.run(LIST, sandbox=box)
    saved = caller.call("image.save", sandbox=box, name="saved")
    assert (saved["env"], saved["entrypoint"]) == ({"A": "kept"}, ["false"])
    assert saved["layers"] == (3 if store == "own" else 1)
    assert saved["bytes"] - base["bytes"] < 200_000
    caller.run("echo later >>/srv/edited", sandbox=box)
    caller.call("sandbox.close", sandbox=box)
    caller.call("image.remove", name="base", shared=store == "shared")
    assert caller.run(LIST, image="saved") == expected
    assert any_host.log("image.save")[0]["image_digest"] == saved["digest"]


def test_saving_leaves_out_the_hosts_workspace_and_refuses_what_it_cannot_save(host):
    caller = host.serve()
    host.person.shell("echo mine >private")
    caller.add("base", image(User="app"))
    box = caller.create(image="base", workspace=str(host.person.project))
    caller.run("echo one >~/a", sandbox=box)
    caller.call("image.save", sandbox=box, name="saved")
    assert (
        caller.run("ls /workspace; cat ~/a; stat -c %u:%g ~/a /bin/busybox", image="saved")
        == "one\n999:998\n0:0\n"
    )
    assert caller.run("cat private", sandbox=box) == "mine\n"
    caller.run("touch /tmp/.wh.a", sandbox=box)
    for sandbox, code, cause in [
        (box, "INVALID_REQUEST", "cannot hold '/tmp/.wh.a'"),
        (caller.create(), "INVALID_REQUEST", "has an image"),
        (
            caller.create(image="base", limits={"scratch_bytes": 1 << 20}),
            "COMMAND_UNAVAILABLE",
            "scratch_bytes",
        ),
        (caller.call("sandbox.borrow", sandbox=box)["sandbox"], "POLICY_DENIED", "borrowed"),
    ]:
        with refused(code, cause):
            caller.call("image.save", sandbox=sandbox, name="other")
    if host.server != 0:
        shifted = caller.create(image="base", workspace=str(host.person.project), user="root")
        with refused("COMMAND_UNAVAILABLE", "wrong owners"):
            caller.call("image.save", sandbox=shifted, name="other")


def test_an_images_own_accounts_stay_and_root_is_added(any_host):
    caller, workspace = any_host.serve(), str(any_host.person.project)
    accounts = [file("etc/passwd", "sandbox:x:1001:1002::/tmp:/bin/sh"), file("etc/group", "sandbox:x:1002:")]
    caller.add("t", image(*accounts, User="sandbox"))
    command = "rm -f made; touch made; echo $(id -u):$(id -g)"
    box = caller.create(image="t", workspace=workspace)
    assert caller.run(command, sandbox=box) == "1001:1002\n"
    assert caller.run(command, sandbox=caller.call("sandbox.borrow", sandbox=box)["sandbox"]) == "1001:1002\n"
    assert caller.run(command, image="t", workspace=workspace, user="1001") == "1001:1002\n"
    caller.add("t", image(*accounts))
    assert caller.run(command, image="t") == "0:0\n"


def test_a_handle_that_may_not_write_has_only_the_temporary_folders(host):
    caller = host.serve()
    caller.add("t", image(folder("open", mode=0o777)))
    handle = caller.call("sandbox.borrow", sandbox=caller.create(image="t"), writes="deny")["sandbox"]
    command = "id -u; for at in /tmp /var/tmp /dev/shm /open .; do (echo >$at/a) && echo $at; done; true"
    assert caller.run(command, sandbox=handle).split() == ["1000", "/tmp", "/var/tmp", "/dev/shm"]


def test_a_sandbox_that_moves_its_home_away_still_wakes(shared_host):
    caller = shared_host.serve()
    caller.add("t", image())
    box = caller.create(image="t")
    caller.run("echo kept >/home/sandbox/a; mv /home /moved; rm -r /var", sandbox=box)
    caller.call("sandbox.snapshot", sandbox=box)
    assert caller.run("cat /moved/sandbox/a", sandbox=box) == "kept\n"


def test_what_the_workspace_covers_is_said_and_is_no_obstacle(shared_host):
    caller = shared_host.serve()
    caller.add("linked", image(file("app/a"), link("workspace", "app")))
    assert "/workspace is a link" in str(caller.call("exec", image="linked", command="true")["warnings"])
    caller.add("inner", image(WorkingDir="/workspace/repo"))
    assert caller.run("pwd", image="inner") == "/workspace/repo\n"
    assert caller.run("pwd", image="inner", workspace=str(shared_host.person.project)) == "/workspace\n"
