"""Archives on their way into the store: each format, what comes out, and what a hostile one cannot do."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest
from image_rig import (
    BUSYBOX,
    OPEN,
    Layout,
    base_layer,
    digest,
    entry,
    file,
    folder,
    hard_link,
    host_of,
    image,
    link,
    packed,
    tar,
)
from person import needs
from project_site import descendants, refused, wait_for

# Every file under /t, with its hard links named by the first of their paths.
DESCRIBE = r"""cd /t; find . | sort | while IFS= read -r path; do
    if [ -d "$path" ] && [ ! -L "$path" ]; then stat -c '%n %F %a %u:%g' "$path"; continue; fi
    stat -c '%N %F %a %u:%g %s %Y' "$path"
    find . -inum "$(stat -c %i "$path")" ! -type d | sort | head -1
    if [ -f "$path" ] && [ ! -L "$path" ]; then md5sum <"$path"; fi
done; ls -aR"""


@pytest.fixture(params=["root", "user"])
def host(request, home, build):
    with host_of(home, build, request.param) as made:
        yield made


@pytest.fixture
def root_host(home, build):
    with host_of(home, build, "root") as made:
        yield made


def umocis_tree(host, layout):
    needs(shutil.which("umoci"), "umoci")
    where = host.home / f"umoci-{layout.digest[-12:]}"
    for name, data in layout.files.items():
        (where / name).parent.mkdir(parents=True, exist_ok=True)
        (where / name).write_bytes(data)
    subprocess.run(["umoci", "raw", "unpack", "--image", f"{where}:1", where / "root"], check=True)
    argv = ["chroot", where / "root", "/bin/sh", "-c", DESCRIBE]
    return subprocess.run(argv, capture_output=True, check=True).stdout.decode(errors="replace")


AWKWARD_LAYERS = [
    [
        folder("t/owned", owner=(7, 8), mode=0o2750),
        file("t/owned/secret", "secret", owner=(65533, 1), mode=0o600),
        file("t/set-id", "program", owner=(5, 6), mode=0o6755),
        *(file(f"t/{name}", name) for name in ["gone", "emptied/a", "emptied/in/b", "remade/a", "to-file/a"]),
        *(
            file(f"t/{name}", name)
            for name in ["to-folder", "real/old", "linked", "caf\xe9 \u0301e", "x" * 200]
        ),
        hard_link("t/owned/linked-too", "t/linked"),
        link("t/way", "real"),
        link("t/absolute", "/t/real", owner=(3, 4)),
        entry("t/pipe", tarfile.FIFOTYPE),
        file("t/empty"),
    ],
    [
        file("t/.wh.gone"),
        file("t/.wh.never-there"),
        file("t/emptied/in/new", "before the mark"),
        file("t/emptied/.wh..wh..opq"),
        file("t/emptied/c", "after the mark"),
        file("t/.wh.remade"),
        folder("t/remade", mode=0o700),
        file("t/remade/b", "b"),
        file("t/to-file", "now a file"),
        folder("t/to-folder"),
        file("t/way/through", "through a link"),
        file("/t/absolute/too", "through another"),
        file("t/owned/added", "its folder has no entry here"),
        hard_link("t/across-layers", "t/linked"),
        file("./t/twice", "first"),
        file("t/twice", "second"),
        file("t/fresh/.wh.nothing"),
        folder("t/fresh"),
    ],
    [file("t/gone", "back again"), file("t/way/.wh.old"), file("t/to-folder/.wh..wh..opq")],
]


def test_the_tree_is_the_one_that_umoci_makes(host):
    layout = Layout(base_layer(), *(tar(*entries) for entries in AWKWARD_LAYERS))
    expected = umocis_tree(host, layout)
    assert "./real/through" in expected
    assert "emptied/a" not in expected
    caller = host.serve()
    caller.add("t", layout.archive())
    assert caller.run(DESCRIBE, image="t") == expected

    # Layers that are read back from the store must give the same as those that were just unpacked.
    caller.call("image.remove", name="t")
    for count in (1, 2, 3):
        caller.add(
            "t", Layout(base_layer(), *(tar(*entries) for entries in AWKWARD_LAYERS[:count])).archive()
        )
    assert caller.run(DESCRIBE, image="t") == expected


def random_layer(choose, tree):
    """`tree` says which paths are folders. The layer is valid on top of it, and it is brought up to date."""
    entries = []

    def drop(path, itself=True):
        for known in [known for known in tree if known.startswith(path + "/") or (itself and known == path)]:
            del tree[known]

    for path in choose.sample(sorted(tree.keys() - {"t"}), min(3, len(tree) - 1)):
        if tree.get(path) and choose.random() < 0.5:
            entries += [folder(path), file(f"{path}/.wh..wh..opq")]
            drop(path, itself=False)
        elif path in tree:
            entries.append(file("/.wh.".join(path.rsplit("/", 1))))
            drop(path)
    for number in range(20):
        path = choose.choice([known for known in tree if tree[known]]) + "/" + choose.choice("abcd")
        owner, kind = (choose.randrange(3), choose.randrange(3)), choose.choice("ffddh")
        files = [known for known in tree if not tree[known] and not f"{known}/".startswith(path + "/")]
        if kind != "d" or not tree.get(path):
            drop(path)
        if kind == "h" and files:
            entries.append(hard_link(path, choose.choice(files)))
        else:
            entries.append(folder(path, owner=owner) if kind == "d" else file(path, str(number), owner=owner))
        tree[path] = kind == "d"
    return tar(*entries)


def test_random_stacks_come_out_as_umocis_do(root_host):
    caller = root_host.serve()
    for seed in range(6):
        choose, tree = random.Random(seed), {"t": True}
        layout = Layout(base_layer(), *(random_layer(choose, tree) for _ in range(5)))
        caller.add("t", layout.archive())
        assert caller.run(DESCRIBE, image="t") == umocis_tree(root_host, layout), seed


def docker_archive(names, config_name=None):
    top = tar(file("note", "hello"))
    layout = Layout(base_layer(), top, top)
    config = config_name or f"{layout.digest[7:]}.json"
    layers = ["a/layer.tar", "b/layer.tar", "c/layer.tar"]
    return tar(
        file(layers[0], base_layer()),
        file(layers[1], top),
        link(layers[2], "../b/layer.tar"),
        file(config, layout.files[layout.path_of(layout.digest)]),
        file(
            "manifest.json",
            json.dumps([{"Config": config, "RepoTags": [name], "Layers": layers} for name in names]),
        ),
    )


def test_each_kind_of_archive_and_of_compression_gives_the_same_files(root_host):
    caller = root_host.serve()
    layers = base_layer(), tar(file("note", "hello"))
    root = tar(file("busybox", BUSYBOX.read_bytes(), mode=0o755), file("note", "hello"))
    archives = {
        "gzip-layers": Layout(*layers).archive(),
        "zstd-layers": Layout(*layers, compress=lambda data: packed("zstd", data)).archive(),
        "plain-layers": Layout(*layers, compress=bytes).archive("./"),
        "in-a-folder": Layout(*layers).archive("image/"),
        "docker": docker_archive(["other:1"]),
        "second:2": packed("gzip", docker_archive(["first:1", "registry.example/second:2"])),
        "root": root,
        "root-in-parts": gzip.compress(root[:5000]) + gzip.compress(root[5000:]),
        **{f"root-{program}": packed(program, root) for program in ["gzip", "zstd", "xz", "bzip2"]},
    }
    digests = {}
    for name, archive in archives.items():
        digests[name] = caller.add(name, archive)["digest"]
        program = "/busybox" if name.startswith("root") else "/bin/busybox"
        result = caller.call("exec", image=name, argv=[program, "cat", "/note"])
        assert (result["stdout"]["text"], result["image_digest"]) == ("hello", digests[name]), name
    assert len(set(digests.values())) == 3


def test_a_name_picks_exactly_one_of_an_archives_images(root_host):
    caller = root_host.serve()

    def archive(*names):
        """As a newer Docker saves them. Names with the same first letter are of one image."""
        files, manifests = {}, []
        for name in names:
            layout = Layout(tar(file(name[0])))
            files |= layout.files
            labels = {
                "io.containerd.image.name": name,
                "org.opencontainers.image.ref.name": name.split(":")[1],
            }
            manifests.append(json.loads(layout.files["index.json"])["manifests"][0] | {"annotations": labels})
        files["index.json"] = json.dumps({"manifests": manifests}).encode()
        return tar(*(file(name, data) for name, data in files.items()))

    for name, names, letter in [
        ("beta", ["alpha:latest", "beta:latest"], "b"),
        ("app:1", ["other/app:1", "app:1"], "a"),
        ("app:1", ["other/tool:1", "registry.example/app:1"], "r"),
        ("third", ["alpha:1", "also:2"], "a"),
    ]:
        assert caller.add(name, archive(*names))["digest"] == Layout(tar(file(letter))).digest
    for name, names in [("gamma", ["alpha:latest", "beta:latest"]), ("app:1", ["one/app:1", "two/app:1"])]:
        with refused("INVALID_REQUEST", f"several images.*'{names[0]}', '{names[1]}'"):
            caller.add(name, archive(*names))


def test_what_real_tools_write_is_taken(root_host):
    caller = root_host.serve()
    # umoci ends a layer straight after its last file, and Docker lists a variable that is unset.
    unpadded = tar(file("note", "hello"))[:517]
    assert caller.add("t", Layout(base_layer(), unpadded, Env=["UNSET", "A=1"]).archive())["env"] == {
        "A": "1"
    }
    assert caller.run("cat /note", image="t") == "hello"
    with refused("INVALID_REQUEST", "cut short"):
        caller.add("t", Layout(base_layer(), unpadded[:-1]).archive())


def test_decompressing_without_end_is_cut_short(root_host):
    caller = root_host.serve()
    # Frames that a decompressor skips, compressed three times over.
    endless = b"\x50\x2a\x4d\x18" + (1 << 20).to_bytes(4, "little") + bytes(1 << 20)
    endless = packed("zstd", packed("zstd", packed("zstd", endless) * 20_000) * 20_000)
    with refused("INVALID_REQUEST", "nothing to show"):
        caller.add("t", endless)


def test_images_can_be_removed_from_a_full_disk(root_host):
    disk, state = root_host.home / "disk", root_host.own / "state"
    state.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", disk, "40M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", disk, state], check=True)
    try:
        caller = root_host.serve()
        caller.add("t", image())
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={state}/filler", "bs=1k", "count=50000"], capture_output=True
        )
        assert shutil.disk_usage(state).free == 0
        assert caller.call("image.remove", name="t")["freed_bytes"] > 0
    finally:
        root_host.stop()
        subprocess.run(["umount", "--lazy", state], check=True)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_every_digest_is_verified_even_for_what_the_store_has(root_host):
    caller = root_host.serve()
    layers = base_layer(), tar(file("note", "hello"))
    good = Layout(*layers)
    for has_it in (False, True):
        before = root_host.stored()
        for blob in [good.digest, good.manifest_digest, *(layer["digest"] for layer in good.layers)]:
            bad, path = Layout(*layers), good.path_of(blob)
            bad.files[path] = flipped(bad.files[path], len(bad.files[path]) // 2)
            with refused("INVALID_REQUEST", f"damaged.*{blob}"):
                caller.add("t", bad.archive())
        forged = Layout(layers[0], tar(file("note", "other")), diff_ids=[digest(layer) for layer in layers])
        with refused("INVALID_REQUEST", f"damaged.*{digest(layers[1])}"):
            caller.add("t", forged.archive())
        with refused("INVALID_REQUEST", "configuration does not match"):
            caller.add("t", docker_archive(["t"], "0" * 64 + ".json"))
        with refused("INVALID_REQUEST", "not this image's"):
            caller.add("t@sha256:" + "0" * 64, good.archive())
        assert (root_host.stored(), caller.names()) == (before, ["t:latest"] if has_it else [])
        caller.add("t", good.archive())


def test_a_bad_archive_is_refused_with_its_cause(root_host):
    caller = root_host.serve()
    two = tar(file("a", "a" * 512), file("b", "b"))
    lacking = Layout(base_layer())
    del lacking.files[lacking.path_of(lacking.layers[0]["digest"])]
    deep = Layout(base_layer())
    deep.files["index.json"] = b"[" * 100_000
    stored = gzip.compress(two, 0)
    for archive, cause in [
        (b"", "empty"),
        (tar(), "empty"),
        (b"<html>Not found</html>" * 100, "not a whole tar archive"),
        (two[:1024], "cut short"),
        (two[:700], "cut short|not a whole"),
        (gzip.compress(two)[:-30], "not a whole"),
        (flipped(stored, stored.index(b"aaaa")), "checksum"),
        (tar(file("oci-layout"), file("index.json", json.dumps([{}] * 100_000))), "too many parts"),
        (image(link("empty", "")), "cannot be made"),
        (lacking.archive(), "lacks sha256:"),
        (deep.archive(), "nested too deeply"),
        (Layout(base_layer(), diff_ids=[digest(b""), digest(b"")]).archive(), "different numbers of layers"),
        (image(Env=["A=\0"]), "NUL"),
        (image(Env="PATH=/bin"), "malformed"),
        (image(link("loop", "loop"), file("loop/a")), "loop of links"),
        (image(file("etc/passwd/a")), "a file as a folder"),
        (image(file("d/" * 300 + "a")), "nested too deeply"),
        (image(file("../\x1b[2J")), r"leads out of it: '\.\./\\"),
        (Layout(*(tar(file(str(number))) for number in range(201))).archive(), "200 layers"),
    ]:
        with refused("INVALID_REQUEST", f"({cause})"):
            caller.add("t", archive)
    for name in ["../t", "sha256:" + "0" * 64, "sha256", "t@", "t:", "a b", "t" * 250]:
        with refused("INVALID_REQUEST", "not an image's name"):
            caller.add(name, two)
    assert root_host.stored() == set()
    assert caller.add("t", two)["layers"] == 1


def test_a_hostile_layer_reaches_nothing_outside_its_image(host):
    caller = host.serve()
    outside = host.person.project
    host.person.shell("echo mine >victim")
    caller.add("other", image(file("kept", "kept")))
    before = host.stored()
    for entries in [
        [file(f"{'../' * 10}{outside}/made")],
        [file("a/../../names/made")],
        [hard_link("stolen", f"{'../' * 10}{outside}/victim")],
        [hard_link("stolen", outside / "victim")],
        [link("out", outside), hard_link("stolen", "out/victim")],
    ]:
        with refused("INVALID_REQUEST", "(leads out|not one of its files)"):
            caller.add("t", image(*entries))
    assert host.stored() == before

    marks = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ["user", "trusted"]}
    added = caller.add(
        "t",
        image(
            link("out", outside),
            file("out/made", "inside"),
            file("out/.wh.victim"),
            link("up", "../../../.."),
            file("up/names/made"),
            link("replaced", outside / "victim"),
            file("replaced", "inside", mode=0o777, owner=(70000, 4_000_000_000)),
            entry("disk", tarfile.BLKTYPE, devmajor=8, mode=0o666),
            entry("memory", tarfile.CHRTYPE, devmajor=1, devminor=1, mode=0o666),
            folder("bin", pax_headers=marks),
            file("bin/raised", BUSYBOX.read_bytes(), mode=0o4755),
            file(".wh.."),
            file(".wh..."),
        ),
    )
    assert added["notices"] == ["Devices and sockets were left out: 2."]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"victim": "mine\n"}
    assert not (host.store / "names/made").exists()
    shown = caller.run(
        f"cat {outside}/made /replaced; stat -c ' %u:%g' /replaced; ls /disk /memory; true", image="t"
    )
    assert shown == "insideinside 65534:65534\n"
    assert caller.run("cat /kept", image="other") == "kept"
    raised = "exec -a grep /bin/raised Uid /proc/self/status"
    assert caller.run(raised, image="t", user="app").split()[1:] == ["999"] * 4
    assert (host.own / "state/layers").stat().st_mode & 0o077 == 0


def test_the_unpacker_has_one_store_and_is_not_root(root_host):
    caller = root_host.serve()
    _, stream = caller.open_stream("t")
    with stream:
        [helper] = wait_for(lambda: list(descendants(root_host.daemon.pid, "pinfold-images")))
        status = dict(
            line.split(":\t") for line in Path(f"/proc/{helper}/status").read_text().splitlines(True)
        )
        # Its capabilities count only for the ids of its own namespace.
        assert min(map(int, [*status["Uid"].split(), *status["Gid"].split()])) > 2_000_000_000
        assert int(Path(f"/proc/{helper}/uid_map").read_text().split()[1]) > 2_000_000_000
        assert not Path(f"/proc/{helper}/fd/1").samefile("/dev/null")
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2\n", "1\n")
        assert int(status["CapEff"], 16) == 0b11011  # CHOWN, DAC_OVERRIDE, FOWNER and FSETID
        assert root_host.store.samefile(f"/proc/{helper}/root")
    # Nor can the supervisor send it a folder from which ".." leads out.
    [supervisor] = descendants(root_host.daemon.pid, "pinfold-supervisor")
    folders = [path for path in Path(f"/proc/{supervisor}").glob("fd/*") if path.is_dir()]
    assert all(path.samefile(path / "..") for path in [*folders, Path(f"/proc/{supervisor}/root")])


def test_what_expands_past_the_quota_is_refused_and_leaves_nothing(host):
    caller = host.serve(OPEN, "--image-quota", "12M")
    caller.add("base", image())
    before = host.stored()
    megabytes = bytes(4 << 20)
    for archive in [
        image(file("zeros", megabytes * 4)),
        image(*(file(str(number), megabytes) for number in range(3))),
        image(*(file(str(number)) for number in range(4000))),
        image(*(file(f"{number}/" + "d/" * 200 + "f") for number in range(20))),
        image(
            *(file(str(number), pax_headers={"SCHILY.xattr.user.a": "a" * 3000}) for number in range(1800))
        ),
        Layout(base_layer(), tar(file("a")) + megabytes * 4).archive(),
        gzip.compress(tar(file("zeros", megabytes * 4)), 1),
    ]:
        with refused("POLICY_DENIED", "quota of 12 MiB"):
            caller.add("t", archive)
        assert host.stored() == before
    caller.add("fits", image(file("zeros", megabytes)))
    caller.add("fits-too", image(file("more", megabytes)))
    with refused("POLICY_DENIED", "quota"):
        caller.add("t", image(file("yet-more", megabytes)))
    with refused("POLICY_DENIED", "quota"):
        for number in range(30):
            caller.add("t", image(Env=[f"A{number}=" + "a" * 100_000]))

    caller = host.serve(OPEN, "--min-free", "1000T")
    with refused("COMMAND_UNAVAILABLE", "free some space"):
        caller.add("t", image(file("a")))


@pytest.mark.parametrize("victim", ["helper", "client", "cancel"])
def test_an_import_that_is_killed_leaves_nothing_half_made(root_host, victim):
    caller = root_host.serve()
    caller.add("t", image(file("note", "old")))
    before = root_host.stored()
    archive = image(file("note", "new"), *(file(f"many/{number}") for number in range(10_000)))
    importer = root_host.connect()
    request, stream = importer.open_stream("t")
    [helper] = wait_for(lambda: list(descendants(root_host.daemon.pid, "pinfold-images")))
    with stream:
        stream.sendall(archive)
        stream.shutdown(1)
        wait_for(lambda: any(root_host.store.glob("drafts/*/numbered/1")))
        os.kill(helper, signal.SIGKILL if victim == "helper" else signal.SIGSTOP)
        if victim == "client":
            importer.socket.close()
        else:
            importer.call("cancel", request=request)
            with refused("COMMAND_(UNAVAILABLE|CANCELLED)"):
                importer.wait(request)
    assert caller.run("cat /note", image="t") == "old"
    if victim != "helper":
        os.kill(helper, signal.SIGCONT)
        wait_for(lambda: root_host.stored() == before)
    assert caller.names() == ["t:latest"]
    assert caller.call("image.prune")["digests"] == []
    assert root_host.stored() == before


def test_layers_are_stored_once_and_go_with_their_last_image(host):
    caller = host.serve()
    first = caller.add("a", image(file("note", "a")))
    assert (
        caller.notifications[-1]["params"]["done_bytes"] == caller.notifications[-1]["params"]["total_bytes"]
    )
    second = caller.add("team/b:1", image(file("note", "b")))
    caller.add("same", image(file("note", "b")))
    assert len(list(host.store.glob("layers/*"))) == 3
    assert caller.names() == ["a:latest", "same:latest", "team/b:1"]

    assert caller.call("image.remove", name="same") == {"digests": [], "freed_bytes": 0}
    caller.add("a:latest", image(file("note", "c")))
    assert caller.names() == [None, "a:latest", "team/b:1"]
    assert caller.run("cat /note", image="a") == "c"
    assert caller.run("cat /note", image=first["digest"]) == "a"
    assert caller.call("image.prune") == {"digests": [first["digest"]], "freed_bytes": 4096}
    assert caller.call("image.remove", name=second["digest"][7:19])["digests"] == [second["digest"]]
    with refused("NOT_FOUND", "no image"):
        caller.call("image.remove", name="team/b:1")
    assert caller.call("image.prune", all=True)["freed_bytes"] == first["bytes"]
    assert host.stored() == set()
    with refused("COMMAND_UNAVAILABLE", "pinfold image pull"):
        caller.run("true", image="a")
    assert [record["image_digest"] for record in host.log("image.import")][:2] == [
        first["digest"],
        second["digest"],
    ]
    assert host.log("image.prune")[0]["removed"] == [first["digest"]]


def with_checksums(data):
    """Makes each block that still looks like a header pass as one."""
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


def test_no_damage_to_a_layer_ends_the_helper_or_is_blamed_on_the_host(root_host):
    caller = root_host.serve(OPEN, "--image-quota", "50M")
    choose, outcomes = random.Random(7), set()
    layers = [tar(*entries) for entries in AWKWARD_LAYERS]
    for _ in range(int(os.environ.get("IMAGE_MUTATIONS", "150"))):
        index = choose.randrange(len(layers))
        data = bytearray(layers[index])
        used = [at for at, byte in enumerate(data) if byte]
        for at in choose.sample(used, choose.randint(1, 12)):
            data[at] = choose.choice(b"\0\xff/.01234567SLKxg" + bytes([choose.randrange(256)]))
        layout = Layout(*layers[:index], with_checksums(data), *layers[index + 1 :], compress=bytes)
        # By this name, one that unpacks well is refused at the last step, with no wait for the disk.
        with refused("(INVALID_REQUEST|POLICY_DENIED)") as error:
            caller.add("t@sha256:" + "0" * 64, layout.archive())
        outcomes.add("not this image's" in str(error.value))
    assert outcomes == {False, True}
    assert root_host.stored() == set()


def test_an_exported_image_comes_back_with_the_same_files_and_settings(host):
    caller = host.serve()
    layers = [tar(*entries) for entries in AWKWARD_LAYERS]
    first = caller.add("t", Layout(base_layer(), *layers, Env=["A=b"], WorkingDir="/t", User="5:6").archive())
    expected, archive = caller.run(DESCRIBE, image="t", user="0"), caller.export(first["digest"])
    caller.call("image.remove", name="t")
    again = caller.add("again", archive)
    assert caller.run(DESCRIBE, image="again", user="0") == expected
    assert [again[name] for name in ("env", "workdir", "user", "layers")] == [
        {"A": "b"},
        "/t",
        "5:6",
        first["layers"],
    ]
    assert caller.add("third", caller.export("again"))["digest"] == again["digest"]
    assert [record["name"] for record in host.log("image.export")] == [first["digest"], "again"]
    with refused("NOT_FOUND"):
        caller.export("absent")


def test_only_whoever_may_add_to_a_store_exports_from_it(root_host):
    root_host.serve('images = ["*"]\nadd_images = "shared"').add("t", image(), shared=True)
    caller = root_host.serve('images = ["*"]\nadd_images = "own"')
    assert caller.run("echo hi", image="t") == "hi\n"
    with refused("POLICY_DENIED"):
        caller.export("t", shared=True)
    with refused("NOT_FOUND"):
        caller.export("t")
