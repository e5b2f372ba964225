"""Images in the store: how fast one is imported and started, and how much room many on one base take."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import platform
import random
import secrets
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

import peers
from daemon import Daemon, serving
from layers import kibibytes_in
from measure import PAUSE, Call, Jobs, Prepared, floor, medians, target
from tasks import GIB, MIB, empty

LARGE_BYTES, LAYERS = GIB, 20
BASE_BYTES, TOP_BYTES, IMAGES_ON_THE_BASE = 64 * MIB, MIB, 100
IMPORT_ROUNDS = 3
TRUE = ["/bin/true"]
WORDS = random.Random(1).choices([b"%x " % number for number in range(4096)], k=MIB // 2)
TEXT = b"".join(WORDS)


def write_file(path: Path, size: int) -> None:
    """A third of it is random, and the rest compresses as source code does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        while (piece := min(size - file.tell(), MIB)) > 0:
            start = random.randrange(len(TEXT) - MIB)
            file.write(random.randbytes(piece // 3) + TEXT[start : start + piece - piece // 3])


def make_tree(folder: Path, size: int) -> Path:
    """Half of the bytes are in two large files, and half in files of about 10 KiB, 25 to a folder."""
    own = folder / "usr/lib" / folder.name
    for number in range(2):
        write_file(own / f"large-{number}.so", size // 4)
    number, left = 0, size // 2
    while left > 0:
        small = min(left, int(random.lognormvariate(8.5, 1.2)) + 1)
        write_file(own / f"part-{number // 25}/file-{number}.py", small)
        number, left = number + 1, left - small
    return folder


def add_true(folder: Path) -> Path:
    """The random file keeps the engine from having this layer already."""
    write_file(folder / "bin/unique", 64)
    shutil.copy("/bin/busybox", folder / "bin/true")
    return folder


def pack(tree: Path) -> Path:
    """Returns the layer, as a tar file beside the tree that is named after its digest."""
    draft = tree.with_suffix(".tar")
    subprocess.run(["tar", "-cf", draft, "--owner=0", "--group=0", "-C", tree, "."], check=True)
    with draft.open("rb") as file:
        return draft.rename(draft.with_stem(hashlib.file_digest(file, "sha256").hexdigest()))


def write_archive(archive: Path, name: str, layers: list[Path]) -> Path:
    """It has the form that `docker load` takes."""
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{layer.stem}" for layer in layers]},
    }
    config_name = hashlib.sha256(json.dumps(config).encode()).hexdigest() + ".json"
    manifest = [{"Config": config_name, "RepoTags": [name], "Layers": [layer.name for layer in layers]}]
    with empty() as folder, tarfile.open(archive, "w") as packed:
        (folder / config_name).write_text(json.dumps(config))
        (folder / "manifest.json").write_text(json.dumps(manifest))
        for file in [*layers, *folder.iterdir()]:
            packed.add(file, file.name)
    return archive


def quietly(*argv: str | Path) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{argv[0]} failed: {done.stderr}")


def import_into(daemon: Daemon, pinfold: Path, archive: Path, name: str) -> None:
    quietly(pinfold, "image", "import", "--socket", daemon.home / "socket", archive, name)


@contextlib.contextmanager
def removed_from_the_engine(name: str) -> Iterator[None]:
    try:
        yield
    finally:
        subprocess.run([peers.installed("docker"), "image", "rm", name], stdout=subprocess.DEVNULL)


def save_large_image(folder: Path, name: str) -> Path:
    """Returns the engine's own archive of it. The engine no longer has it."""
    archive, docker = folder / "large.tar", peers.installed("docker")
    with empty() as work, removed_from_the_engine(name):
        trees = [make_tree(work / f"layer-{number}", LARGE_BYTES // LAYERS) for number in range(LAYERS)]
        add_true(trees[0])
        files = sum(path.is_file() for tree in trees for path in tree.rglob("*"))
        quietly(docker, "load", "-i", write_archive(work / "made.tar", name, [pack(tree) for tree in trees]))
        quietly(docker, "save", "-o", archive, name)
    print(f"The large image has {LAYERS} layers, {files:,} files and {archive.stat().st_size / MIB:.0f} MiB")
    return archive


def importing(pinfold: Path, archive: Path, name: str) -> bool:
    """Each store lacks the image, and the disk has nothing left to write of the round before."""

    @contextlib.contextmanager
    def ours() -> Iterator[Call]:
        with serving(pinfold) as daemon:
            quietly("sync")
            yield functools.partial(import_into, daemon, pinfold, archive, name)

    @contextlib.contextmanager
    def theirs() -> Iterator[Call]:
        with removed_from_the_engine(name):
            quietly("sync")
            yield functools.partial(quietly, peers.installed("docker"), "load", "-i", archive)

    jobs = {"pinfold image import": Prepared(ours), "docker load": Prepared(theirs)}
    imported, loaded = medians(jobs, IMPORT_ROUNDS, 0, warm_up_rounds=0).values()
    return target("pinfold image import / docker load", imported / loaded, 1)


def starting(pinfold: Path, large: Path, name: str, rounds: int) -> list[bool]:
    tiny = write_archive(large.with_stem("tiny"), "tiny:1", [pack(add_true(large.with_name("tiny")))])
    met = []
    with removed_from_the_engine(name):
        quietly(peers.installed("docker"), "load", "-i", large)
        for stock, flags in (("with stock", []), ("no stock", ["--stock", "0"])):
            with serving(pinfold, *flags) as daemon:
                import_into(daemon, pinfold, tiny, "tiny:1")
                import_into(daemon, pinfold, large, name)
                quietly("sync")
                jobs: Jobs = {
                    f"tiny image, {stock}": daemon.fresh(argv=TRUE, image="tiny:1"),
                    f"large image, {stock}": daemon.fresh(argv=TRUE, image=name),
                }
                from_tiny, from_large = medians(jobs, rounds, PAUSE).values()
                met.append(target(f"large image / tiny, {stock}", from_large / from_tiny, 1.3))
                del jobs[f"tiny image, {stock}"]
                jobs["docker run, large image"] = peers.docker_run(name)
                ours, theirs = medians(jobs, rounds // 10, PAUSE, warm_up_rounds=3).values()
                met.append(floor(f"docker run / a sandbox, {stock}", theirs / ours, 20))
    return met


def sharing(pinfold: Path) -> bool:
    with empty() as work, serving(pinfold) as daemon:
        trees = [make_tree(work / "base", BASE_BYTES)]
        trees += [make_tree(work / f"top-{number}", TOP_BYTES) for number in range(IMAGES_ON_THE_BASE)]
        base, *tops = (pack(tree) for tree in trees)
        before = kibibytes_in(daemon.home / "state")
        for number, top in enumerate(tops):
            name = f"on-the-base:{number}"
            import_into(daemon, pinfold, write_archive(work / "image.tar", name, [base, top]), name)
        stored = kibibytes_in(daemon.home / "state") - before
        once = sum(kibibytes_in(tree) for tree in trees)
    print(
        f"\n{len(tops)} images take {stored / 1024:.0f} MiB; the base and their tops, {once / 1024:.0f} MiB"
    )
    return target(f"{len(tops)} images on disk / their base and tops", stored / once, 1.1)


def images(programs: Path, rounds: int) -> list[bool]:
    pinfold, name = programs / "pinfold", f"pinfold-bench-{secrets.token_hex(6)}:large"
    with empty() as folder:
        large = save_large_image(folder, name)
        met = [importing(pinfold, large, name), *starting(pinfold, large, name, rounds)]
    return [*met, sharing(pinfold)]
