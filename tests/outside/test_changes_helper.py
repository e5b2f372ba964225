"""pinfold-changes by itself: what it takes into a set, and what it writes to the host."""

import hashlib
import itertools
import mmap
import os
import shutil
import signal
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import pytest
from changes_rig import (
    APPLY,
    UNDO,
    Conflict,
    Fault,
    Killed,
    Rig,
    keep_mounts_private,
    mount,
    next_tick,
    unmount,
)
from person import needs
from trees import random_command, tree

FILES = "mkdir -p d/e; echo a >a; echo b >b; echo x >d/x; echo y >d/e/y"


@pytest.fixture
def rig(home, build):
    needs(os.geteuid() == 0, "root")
    keep_mounts_private()
    folder = home / "workspace"
    mount("tmpfs", folder, "size=256m")
    made = Rig(folder, build / "bin/pinfold-changes")
    made.on_host(FILES)
    yield made
    made.close()
    unmount(folder)


def run_directly(script, folder):
    subprocess.run(["bash", "-c", script], cwd=folder, check=True)
    return tree(folder)


# ---- Taking


@pytest.mark.parametrize("options", ["redirect_dir=on", "userxattr"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("PINFOLD_TEST_SEEDS", "3"))))
def test_the_view_and_the_host_agree_with_a_direct_run_whatever_is_decided(rig, options, seed):
    random = Random(seed)
    rig.overlay_options, rig.tracked = options, seed % 3 == 2
    direct = rig.folder / "direct"
    rig.on_host(random_command(random, rig.host, 40))
    for _ in range(12):
        shutil.rmtree(direct, ignore_errors=True)
        rig.on_host(f"cp -a . {direct}")
        before, last = tree(rig.host), None
        for _ in range(1 if rig.tracked else random.randint(1, 3)):
            script = random_command(random, direct, 6)
            last = rig.run(script) or last
            assert (tree(rig.view), tree(rig.host)) == (run_directly(script, direct), before), script
            if random.random() < 0.2:
                rig.add_layer()
        decision = random.choice(["apply", "undo", "discard"])
        if last and decision == "discard":
            rig.discard(last)
        elif last:
            if some := [path for path in rig.files(last) if random.random() < 0.3]:
                rig.apply(last, *some)
                rig.refresh()
                assert rig.tracked or tree(rig.view) == tree(direct)
            if rig.state(last) == "staged":
                rig.apply(last)
            assert tree(rig.host) == tree(direct)
            if decision == "undo":
                rig.undo(last)
        assert tree(rig.host) == (tree(direct) if decision == "apply" else before)
        rig.on_host(random_command(random, rig.host, random.choice([0, 4])))
        assert rig.run("true") is None
        assert (tree(rig.view), rig.taken.pending) == (tree(rig.host), False)


def test_a_copy_up_with_no_change_makes_no_set(rig):
    assert rig.run("touch a d; : >>b; chmod 644 d/x; chgrp 1 d/e/y; echo t >t; rm t") is None
    assert rig.files(rig.run("echo A >a")) == {"a": "modified"}


def test_a_list_has_hashes_and_names_a_folder_only_for_its_own_sake(rig):
    name = rig.run("echo new >a; mkdir -p empty full; touch full/f; chmod 700 d; rm -r d/e")
    assert rig.files(name) == {
        "a": "modified",
        "d": "modified",
        "d/e/y": "deleted",
        "empty": "added",
        "full/f": "added",
    }
    file = rig.list(name[:6], ["./a"]).files[0]
    assert [file.before, file.after] == [hashlib.sha256(text).hexdigest() for text in (b"a\n", b"new\n")]


def test_a_new_folder_with_an_unusual_mode_is_listed_and_shown(rig):
    usual, unusual = ["700", "750", "755", "775"], ["1755", "2755", "757", "777"]
    name = rig.run(f"for m in {' '.join(usual + unusual)}; do mkdir -m $m $m; echo x >$m/f; touch $m/g; done")
    assert [file.path for file in rig.list(name).files if file.type == "folder"] == unusual
    text = rig.diff(name)
    assert all(f"Folder {mode} added with mode {mode}\n" in text for mode in unusual)
    subprocess.run(["git", "apply"], input=text.encode(), cwd=rig.host, check=True)
    assert tree(rig.host).keys() == tree(rig.view).keys()


def test_writes_through_a_mapping_that_stays_open_are_seen(rig):
    rig.refresh()
    with (rig.view / "a").open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        for letter in b"12":
            mapped[0] = letter
            next_tick()
            name = rig.take().set.id
    rig.apply(name)
    assert (rig.host / "a").read_text() == "2\n"


def test_a_huge_sparse_file_stays_sparse(rig):
    name = rig.run("truncate -s 1T big; echo mid | dd of=big bs=1G seek=512 conv=notrunc status=none")
    rig.apply(name)
    with (rig.host / "big").open("rb") as file:
        status = os.fstat(file.fileno())
        assert (status.st_size, os.pread(file.fileno(), 4, 1 << 39)) == (1 << 40, b"mid\n")
    assert status.st_blocks < 100
    assert "Binary files /dev/null and b/big differ" in rig.diff(name)
    rig.undo(name)
    assert not (rig.host / "big").exists()


def test_what_cannot_be_stored_is_left_out_with_a_notice(rig):
    rig.on_host("mknod d/e/device c 1 3")
    deep = "for i in $(seq 25); do n=$(printf %0200d $i); mkdir $n; cd $n; done; touch f"
    name = rig.run(f"rm -r d; mknod device c 1 3; echo new >a; {deep}")
    notices = " ".join(rig.taken.notices)
    assert all(words in notices for words in ("a socket or a device", "longer than", "must stay"))
    rig.apply(name)
    assert list(tree(rig.host / "d")) == [b"e", b"e/device"]
    assert ((rig.host / "a").read_text(), (rig.host / "device").exists()) == ("new\n", False)


def test_barred_paths_stay_out_of_a_set_and_leave_the_view(rig):
    rig.refresh()
    rig.in_view("mkdir d/hooks; touch d/hooks/h d/other")
    assert rig.files(rig.take(["d/hooks"]).set.id) == {"d/other": "added"}
    assert rig.run("test ! -e d/hooks; test -e d/other") is None


def test_hidden_files_are_not_read_even_in_a_renamed_folder(rig):
    rig.on_host("echo secret >d/e/key")
    rig.hidden = [rig.host / "d/e/key"]
    name = rig.run("mv d moved")
    assert "+y\n" in rig.diff(name)
    assert not any(b"secret" in file.read_bytes() for file in rig.store.iterdir())
    rig.apply(name)
    assert (rig.host / "d/e/key").exists()


@pytest.mark.parametrize("hidden", [[], ["d/e/key"]])
def test_a_renamed_folder_keeps_its_files_and_sockets_in_view_once_it_is_applied(rig, hidden, monkeypatch):
    rig.on_host("echo secret >d/e/key")
    rig.hidden = [rig.host / path for path in hidden]
    rig.refresh()
    monkeypatch.chdir(rig.view)
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("d/socket")
        server.listen()
        name = rig.run("mv d moved")
        assert not any("may lose files" in notice for notice in rig.taken.notices)
        rig.apply(name, "d")
        assert rig.run("grep -q x moved/x; grep -q y moved/e/y") is None
        client.connect("moved/socket")
    assert any(b"secret" in file.read_bytes() for file in rig.store.iterdir()) == (not hidden)


def test_a_protected_path_is_never_written(rig):
    rig.protected = [rig.host / "d"]
    name = rig.run("echo new | tee a >d/x")
    with pytest.raises(Fault, match=r"denied: .*d/x is protected"):
        rig.apply(name)
    rig.apply(name, "a")
    assert [(rig.host / path).read_text() for path in ("a", "d/x")] == ["new\n", "x\n"]


def test_planted_links_whiteouts_and_marks_reach_nothing_outside(rig):
    outside = rig.folder / "outside"
    rig.on_host(f"mkdir {outside}; echo safe >{outside}/x; ln -s {outside} out")
    rig.refresh()
    upper = rig.layers[0] / "upper"
    run_directly(f"mkdir out r; mknod out/x c 0 0; echo new >out/n; ln -s {outside} d", upper)
    os.setxattr(upper / "r", "trusted.overlay.redirect", b"/../outside")
    name = rig.run("true")
    assert "safe" not in rig.diff(name)
    rig.apply(name)
    assert ((rig.host / "d").readlink(), list(tree(rig.host / "out"))) == (outside, [b"n"])
    rig.undo(name)
    assert tree(outside) == {b"x": ("-rw-r--r--", b"safe\n")}


# ---- Conflicts


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize(
    ("command", "edit", "path"),
    [
        ("echo 1 >a", "echo 2 >a", "a"),
        ("echo 1 >a", "chmod 600 a", "a"),
        ("echo 1 >>a", "mv a elsewhere", "a"),
        ("rm a", "echo 2 >a", "a"),
        ("echo 1 >n", "echo 2 >n", "n"),
        ("rm -r d", "echo 2 >d/e/y", "d/e/y"),
        ("rm -r d", "echo 2 >d/e/n", "d/e/n"),
        ("mv d m", "echo 2 >d/x", "d/x"),
        ("echo 1 >d/n", "mv d ../away; ln -s ../away d", "d"),
    ],
)
def test_an_edit_on_the_host_is_a_conflict_and_nothing_is_written(rig, when, command, edit, path):
    name = rig.run(f"echo first >0; {command}", meanwhile=edit if when == "during" else None)
    if when == "after":
        rig.on_host(edit)
    before = tree(rig.host)
    with pytest.raises(Conflict, match=f"^{path}"):
        rig.apply(name)
    assert tree(rig.host) == before
    rig.apply(name, "0")


OTHER_FOLDER = "mkdir -p ../new/e; echo mine | tee ../new/{x,notes,e/y,e/notes} >/dev/null"
SWAP = "mv d ../old; mv ../new d"
# A later write gives the folder the times of one that has only gained a file.
SWAPS = pytest.mark.parametrize("swap", [SWAP, f"{SWAP}; touch d/later; rm d/later"], ids=["plain", "masked"])
OVERLAYS = pytest.mark.parametrize("options", ["redirect_dir=on", "userxattr"])


def assert_all_of_d_conflicts(rig, name):
    before, paths = tree(rig.host), [path for path in rig.files(name) if path.split("/")[0] == "d"]
    assert paths
    for path in paths:
        with pytest.raises(Conflict):
            rig.apply(name, path)
    assert tree(rig.host) == before


@OVERLAYS
@SWAPS
@pytest.mark.parametrize("earlier", ["true", "touch d/x d/e/y"])
@pytest.mark.parametrize(
    "command",
    [
        "echo 1 >>d/x",
        "echo 1 >d/e/n",
        "chmod 700 d",
        "rm -r d",
        "rm -r d; mkdir d; echo 1 >d/x",
        "rm -r d; >d",
    ],
)
def test_each_change_in_a_folder_that_the_host_swaps_is_a_conflict(rig, options, swap, earlier, command):
    rig.overlay_options = options
    rig.on_host(f"{OTHER_FOLDER}; echo z >d/z")
    rig.run(earlier)
    name = rig.run(f"echo first >0; {command}", meanwhile=swap)
    assert_all_of_d_conflicts(rig, name)
    rig.apply(name, "0")
    rig.discard(name)
    rig.apply(rig.run("echo more >>d/x"))
    assert (rig.host / "d/x").read_text() == "mine\nmore\n"


@OVERLAYS
@SWAPS
@pytest.mark.parametrize("writes", ["before", "after"])
def test_a_swap_is_a_conflict_for_a_service_too(rig, options, swap, writes):
    rig.overlay_options = options
    rig.on_host(OTHER_FOLDER)
    rig.refresh()
    if writes == "before":
        rig.in_view("echo 1 >>d/e/y")
    # While a process is in a folder, the view keeps the one that it found first.
    held = [os.open(rig.view / "d/e", os.O_PATH)] if writes == "after" else []
    next_tick()
    rig.on_host(swap)
    name = rig.run("echo 1 >>d/e/y" if held else "true")
    for folder in held:
        os.close(folder)
    assert_all_of_d_conflicts(rig, name)


def test_a_write_to_a_swapped_out_file_is_a_conflict_although_the_names_are_the_same(rig):
    rig.on_host("rm d/x; mkdir -p ../new/e; echo mine >../new/e/y")
    rig.refresh()
    held = os.open(rig.view / "d/e", os.O_PATH)
    next_tick()
    rig.on_host(SWAP)
    name = rig.run("echo 1 >>d/e/y")
    os.close(held)
    assert_all_of_d_conflicts(rig, name)


def test_a_swap_is_a_conflict_for_what_is_taken_from_a_new_mount(rig):
    rig.on_host("mkdir -p ../new/e; echo mine | tee ../new/x >../new/e/y")
    rig.refresh()
    rig.in_view("echo 1 >>d/x")
    next_tick()
    rig.on_host(f"{SWAP}; touch d/later")
    rig.add_layer()
    assert_all_of_d_conflicts(rig, rig.take().set.id)


@OVERLAYS
def test_files_that_the_host_adds_beside_a_services_are_no_conflict(rig, options):
    rig.overlay_options, rig.tracked = options, True
    rig.apply(rig.run("mkdir logs; echo 1 >logs/l"))
    rig.in_view("echo 2 | tee -a logs/l logs/m >>d/e/y")
    next_tick()
    rig.on_host("touch n d/e/n logs/n")
    rig.apply(rig.run("echo 2 >>d/x", meanwhile="touch o d/o d/e/o logs/o"))
    rig.apply(rig.run("mv d/e e; rm -r d; mv e d"))
    assert sorted(tree(rig.host / "d")) == [b"n", b"o", b"y"]


def test_unrelated_and_equal_edits_are_no_conflict_and_undo_leaves_them(rig):
    name = rig.run("echo 1 >a; mv b c; echo 1 >d/x; chmod 700 d", meanwhile="echo 1 >a; touch n d/n")
    assert rig.apply(name).state == "applied"
    assert "a" not in [file.path for file in rig.list(name, purpose=UNDO).files]
    rig.undo(name)
    assert [(rig.host / path).read_text() for path in ("a", "b", "d/x", "d/n")] == ["1\n", "b\n", "x\n", ""]


@pytest.mark.parametrize("edit", ["echo 2 >a", "touch n/mine", "echo 2 >b"])
def test_an_undo_is_as_careful(rig, edit):
    name = rig.run("echo 1 >a; mkdir n; touch n/f; rm b")
    rig.apply(name)
    rig.on_host(edit)
    before = tree(rig.host)
    with pytest.raises(Conflict):
        rig.undo(name)
    assert tree(rig.host) == before


def test_what_a_service_wrote_between_commands_is_judged_by_its_own_time(rig):
    rig.refresh()
    rig.in_view("echo 1 | tee -a a >>b")
    next_tick()
    rig.on_host("echo mine >a")
    rig.refresh()
    rig.stop()
    name = rig.run("true")
    with pytest.raises(Conflict, match=r"^a$"):
        rig.apply(name)


def test_a_tracked_service_builds_on_a_held_change_but_not_on_a_conflict(rig):
    rig.tracked = True
    rig.run("echo 1 >>a; echo 1 >>b; mkdir logs; echo 1 >logs/l", meanwhile="echo mine >b")
    rig.in_view("echo 2 | tee -a a b >>logs/l")
    name = rig.run("true")
    with pytest.raises(Conflict, match=r"^b$"):
        rig.apply(name)
    rig.apply(name, "a", "logs")
    assert [(rig.host / path).read_text() for path in ("a", "logs/l")] == ["a\n1\n2\n", "1\n2\n"]


# ---- Chains


def test_a_set_takes_in_what_is_staged_before_it(rig):
    before = tree(rig.host)
    first, second, third = rig.run("echo 1 >a; touch t"), rig.run("echo 2 >a; rm t b"), rig.run("echo 3 >a")
    assert rig.files(second) == {"a": "modified", "b": "deleted"}
    assert "-a\n+2\n" in rig.diff(second)
    rig.apply(second)
    assert [rig.state(name) for name in (first, second, third)] == ["applied", "applied", "staged"]
    with pytest.raises(Fault, match=r"invalid: .*applied already"):
        rig.apply(first)
    rig.undo(second)
    assert tree(rig.host) == before
    with pytest.raises(Conflict):
        rig.apply(third)
    rig.apply(second)
    rig.apply(third)
    assert (rig.host / "a").read_text() == "3\n"


def test_a_later_deletion_stays_in_view_when_the_addition_is_applied(rig):
    added, deleted = rig.run("mkdir t; touch t/f"), rig.run("rm -r t")
    rig.apply(added)
    assert rig.run("test ! -e t") is None
    rig.apply(deleted)
    assert not (rig.host / "t").exists()


def test_a_set_that_built_on_a_discarded_one_conflicts(rig):
    first, second = rig.run("head -c 1M /dev/urandom >big; echo 1 >>a"), rig.run("echo 2 >>a; echo 2 >b")
    assert rig.discard(first).state == "discarded"
    assert sum(file.stat().st_size for file in rig.store.iterdir()) < 100_000
    with pytest.raises(Fault, match=r"invalid: .*discarded"):
        rig.apply(first)
    with pytest.raises(Conflict, match=r"^a$"):
        rig.apply(second)
    rig.apply(second, "b")


def test_paths_select_their_parents_and_a_stale_review_is_refused(rig):
    name = rig.run("rm a; mkdir -p a/b; touch a/b/one a/b/two")
    digest = rig.list(name, purpose=APPLY).digest
    with pytest.raises(Fault, match=r"not found: .*'a/c'"):
        rig.apply(name, "a/b/one", "a/c")
    assert rig.apply(name, "a/b/one").state == "staged"
    assert list(tree(rig.host / "a/b")) == [b"one"]
    with pytest.raises(Fault, match="busy"):
        rig.ask("write", name, [], APPLY, digest)


def test_a_fork_reports_what_was_pending_unless_the_host_has_it(rig):
    first = rig.run("echo 1 >a; echo 1 >b; mv d m")
    rig.lineage = "fork"
    rig.add_layer()
    rig.apply(first, "a")
    forked = rig.run("echo 2 >>a")
    assert sorted(rig.files(forked)) == ["a", "b", "d/e/y", "d/x", "m/e/y", "m/x"]
    rig.apply(forked)
    assert (tree(rig.host), rig.state(first)) == (tree(rig.view), "staged")


# ---- What is written


def test_attributes_are_kept_and_links_and_set_id_bits_are_not(rig):
    rig.on_host("ln a twin; chgrp 7 a b; touch -d 2001-01-01 a b")
    for file in ("a", "b"):
        os.setxattr(rig.host / file, "user.note", b"kept")
    old_time = (rig.host / "b").stat().st_mtime_ns

    def attributes(file):
        return ((rig.host / file).stat().st_gid, os.getxattr(rig.host / file, "user.note"))

    name = rig.run("rm a b; echo 1 >a; chmod 6755 a")
    rig.apply(name)
    assert (attributes("a"), tree(rig.host)[b"a"][0]) == ((7, b"kept"), "-rwxr-xr-x")
    assert (rig.host / "twin").read_text() == "a\n"
    rig.undo(name)
    assert attributes("a") == attributes("b") == (7, b"kept")
    assert (rig.host / "a").stat().st_mtime_ns > (rig.host / "b").stat().st_mtime_ns == old_time


@pytest.mark.parametrize("tracked", [False, True])
def test_a_late_apply_brings_written_files_forward_in_their_order(rig, tracked):
    rig.tracked = tracked
    name = rig.run("echo 1 >z; sleep .02; echo 1 >a; touch -d 2001-01-01 old")
    start = time.time_ns()
    rig.apply(name)
    host, view = ([(top / f).stat().st_mtime_ns for f in ("old", "z", "a")] for top in (rig.host, rig.view))
    assert host == view if tracked else view[0] == host[0] < start < host[1] < host[2]


def test_git_applies_a_diff_whatever_the_size_of_its_pages(rig):
    random = Random(1)

    def lines(count, kinds):
        return "".join(f"{random.randrange(kinds)}\n" for _ in range(count))

    sizes = [(random.randrange(30), 4) for _ in range(40)] + [(6000, 3), (6000, 10**4)]
    for number, size in enumerate(sizes):
        (rig.host / f"t{number}").write_text(lines(*size) + random.choice(["", "end"]))
    rig.on_host("ln -s a link; touch empty")
    rig.refresh()
    for number, size in enumerate(sizes):
        (rig.view / f"t{number}").write_text(lines(*size) + random.choice(["", "end"]))
    name = rig.run(r"""chmod +x a; rm b empty; ln -s a b; ln -sf b link; mv d 'm n'; touch none
        echo é€ >$'odd\t"\377'; mkdir folder""")
    text = rig.diff(name)
    assert rig.diff(name, page=701) == text
    subprocess.run(["git", "apply"], input=text.encode(), cwd=rig.host, check=True)
    rig.on_host("mkdir folder")
    assert tree(rig.host) == tree(rig.view)


def test_a_diff_is_short_and_always_utf8(rig):
    rig.on_host("seq 20 >a")
    name = rig.run(r"sed -i s/^10$/€/ a; printf '\377' >b")
    assert rig.diff(name, page=4) == (
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -7,7 +7,7 @@\n 7\n 8\n 9\n-10\n+€\n 11\n 12\n 13\n"
        "diff --git a/b b/b\nBinary files a/b and b/b differ\n"
    )


# ---- The store


def test_the_quota_drops_discarded_then_applied_sets_and_never_staged_ones(rig):
    rig.tracked, rig.quota = True, 350_000
    numbers = itertools.count()

    def add(size="100K"):
        return rig.run(f"head -c {size} /dev/urandom >f{next(numbers)}")

    def kept():
        return {found.id for found in rig.sets().sets}

    staged, old, discarded, new = add(), add(), add("1"), add()
    rig.apply(old)
    rig.apply(new)
    rig.discard(discarded)
    more = add()
    assert kept() == {staged, new, more}
    with pytest.raises(Fault, match=r"busy: .*Apply or discard"):
        add("200K")
    assert kept() == {staged, new, more}
    rig.discard(more)
    assert rig.files(rig.run("true")) == {"f5": "added"}


def test_a_damaged_or_newer_set_is_named_and_harms_no_other(rig):
    rig.tracked = True
    good, content, record, newer = (rig.run(f"echo text{number} >a") for number in range(4))
    for file, old, new in (
        (f"{content}.set", b"text", b"test"),
        (f"{record}.chain", b"host", b"hose"),
        (f"{newer}.set", b"set 1", b"set 2"),
    ):
        (rig.store / file).write_bytes((rig.store / file).read_bytes().replace(old, new))
    rig.stop()
    for name, problem in ((content, "is damaged"), (record, "is damaged"), (newer, "was written by a newer")):
        with pytest.raises(Fault, match=f"{name} {problem}"):
            rig.apply(name)
    assert [notice.split()[2] for notice in rig.sets().notices] == [newer, record]
    rig.discard(record)
    assert len(rig.sets().notices) == 1
    rig.apply(good)
    assert (rig.host / "a").read_text() == "text0\n"


# ---- Failures at each step

EDIT = "echo 1 >a; rm b; chmod 700 d; rm -r d/e; echo 1 >d/e; mkdir n; echo 1 >n/f; ln -s a l"
WRITES = "pwrite64 ftruncate mkdirat symlinkat fchmod renameat renameat2 linkat unlinkat fdatasync"
NO_RENAME_FLAGS = "renameat2:error=EINVAL"


def tracer(rig, *faults):
    needs(shutil.which("strace"), "strace")
    # Where there is no such call, the question mark has strace pass over it.
    calls = ",".join(f"?{call}" for call in WRITES.split())
    return ["strace", "-o", rig.folder / "trace", f"-etrace={calls}", *(f"-einject={f}" for f in faults)]


def calls_made(rig):
    rig.stop()
    return Counter(
        line.split("(")[0] for line in (rig.folder / "trace").read_text().splitlines() if "(" in line
    )


@pytest.mark.parametrize("file_system", [[], [NO_RENAME_FLAGS]], ids=["usual", "plain renames"])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC"])
@pytest.mark.parametrize("action", ["apply", "undo"])
def test_a_failure_at_any_step_leaves_all_or_nothing(rig, action, fault, file_system):
    name = rig.run(EDIT)
    trees = {"applied": tree(rig.view), "staged": tree(rig.host), "undone": tree(rig.host)}
    forward, back, goal = (rig.apply, rig.undo, "applied")
    if action == "undo":
        rig.apply(name)
        forward, back, goal = (rig.undo, rig.apply, "undone")
    rig.start(tracer(rig, *file_system))
    forward(name)
    steps = [(call, n + 1) for call, count in calls_made(rig).items() for n in range(count)]
    back(name)
    outcomes = set()
    for call, number in steps:
        if file_system and call == "renameat2":
            continue
        rig.start(tracer(rig, *file_system, f"{call}:{fault}:when={number}"))
        try:
            told = forward(name).state
        except Killed:
            told = None
        except Fault:
            told = "failed"
        rig.start(tracer(rig, *file_system) if file_system else [])
        state = rig.state(name)
        assert tree(rig.host) == trees[state], (call, number)
        assert told is None or (told == goal) == (state == goal), (call, number)
        outcomes.add(state == goal)
        if state == goal:
            back(name)
    assert outcomes == {True, False}


def test_a_kill_at_any_step_of_the_rolling_back_loses_nothing(rig):
    name = rig.run(EDIT)
    before = tree(rig.host)

    def interrupt():
        rig.start(tracer(rig, "renameat2:signal=KILL:when=4"))
        with pytest.raises(Killed):
            rig.apply(name)
        assert tree(rig.host) != before

    interrupt()
    rig.start(tracer(rig))
    rig.state(name)
    for call, count in calls_made(rig).items():
        for number in range(1, count + 1):
            interrupt()
            rig.start(tracer(rig, f"{call}:signal=KILL:when={number}"))
            with pytest.raises(Killed):
                rig.state(name)
            assert (rig.state(name), tree(rig.host)) == ("staged", before), (call, number)


@pytest.mark.parametrize("command", ["rm a", "echo 1 >a"], ids=["moved aside", "exchanged"])
def test_a_rollback_keeps_a_file_that_it_cannot_put_back(rig, command):
    name = rig.run(f"{command}; echo 1 >n")
    rig.start(tracer(rig, f"renameat2:signal=KILL:when={1 if command == 'rm a' else 2}"))
    with pytest.raises(Killed):
        rig.apply(name)
    rig.on_host("echo mine >a")
    assert rig.state(name) == "staged"
    assert [file.read_text() for file in sorted(rig.host.glob("a*"))] == ["mine\n", "a\n"]
    assert (len(list(rig.host.glob("a.kept-*"))), list(rig.host.glob(".pinfold*"))) == (1, [])


def test_a_kill_at_any_step_of_a_refresh_makes_no_change_of_its_own(rig):
    rig.tracked = True
    rig.run(EDIT)
    rig.start(tracer(rig))
    rig.refresh()
    for call, count in calls_made(rig).items():
        for number in range(1, count + 1):
            rig.close()
            rig.layers.clear()
            rig.run(EDIT)
            rig.start(tracer(rig, f"{call}:signal=KILL:when={number}"))
            with pytest.raises(Killed):
                rig.refresh()
            assert (rig.run("true"), tree(rig.view)) == (None, tree(rig.host)), (call, number)


@contextmanager
def apply_stopped_before_its_writes(rig, name):
    rig.start(tracer(rig, "fdatasync:signal=STOP:when=1"))
    trace, tracer_id = rig.folder / "trace", rig.helper.pid
    with ThreadPoolExecutor() as threads:
        apply = threads.submit(rig.apply, name)
        while not trace.exists() or "stopped by SIGSTOP" not in trace.read_text():
            assert not apply.done()
            time.sleep(0.005)
        try:
            yield
        finally:
            os.kill(int(Path(f"/proc/{tracer_id}/task/{tracer_id}/children").read_text()), signal.SIGCONT)
        apply.result()


def test_a_long_apply_holds_up_no_other_workspace(rig):
    (rig.folder / "other").mkdir()
    other = Rig(rig.folder / "other", rig.program)
    other.store = rig.store
    name = rig.run(EDIT)
    with closing(other), apply_stopped_before_its_writes(rig, name):
        other.apply(other.run("touch new"))
        assert [found.state for found in other.sets().sets] == ["applied", "staged"]
    assert tree(rig.host) == tree(rig.view)


@pytest.mark.parametrize("edit", ["echo mine >a", "echo mine >d/e/n", "echo mine >l", "echo mine >b"])
def test_an_edit_between_the_check_and_the_write_is_not_lost(rig, edit):
    name = rig.run(EDIT)
    rig.on_host(f"cp -a . ../expected; cd ../expected; {edit}")
    with pytest.raises(Conflict), apply_stopped_before_its_writes(rig, name):
        rig.on_host(edit)
    assert tree(rig.host) == tree(rig.folder / "expected")


@pytest.mark.parametrize("full", ["host", "store"])
def test_a_really_full_disk_changes_nothing_and_the_apply_works_later(rig, full):
    disk = getattr(rig, full)
    mount("tmpfs", disk, "size=256k")
    rig.on_host(FILES)
    name = rig.run(f"{EDIT}; for n in $(seq 40); do touch $(printf %0100d $n); done")
    before = tree(rig.host)
    run_directly("head -c 1M /dev/zero >filler 2>/dev/null; true", disk)
    with pytest.raises(Fault, match=r"No space left.*Nothing was changed"):
        rig.apply(name)
    (disk / "filler").unlink()
    assert tree(rig.host) == before
    rig.apply(name)
    assert tree(rig.host) == tree(rig.view)
