"""Tiny images, and Debian's docker-registry on loopback to hold them.

This opens no socket and needs only the standard library, so any suite can import it.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
BUSYBOX = Path("/bin/busybox")
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USERNAME, PASSWORD = "tester", "open-sesame"
# The registry takes only bcrypt, which the standard library cannot make.
_HASHED_PASSWORD = "$2b$04$cjHmJJlbz1TVk2m48Xv9xu11fDWeZJkI.95diVdrlIAbaaQWS5eri"
_OCI_TYPES = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
}
_DOCKER_TYPES = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def tar_of(files: Mapping[str, str | bytes], links: Mapping[str, str] | None = None) -> bytes:
    """All is root's. A name that ends in "/" is a folder, and a program or a script is executable."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            if name.endswith("/"):
                entry.type, entry.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp/" else 0o755
            else:
                entry.size, entry.mode = len(data), 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
            archive.addfile(entry, io.BytesIO(data))
        for name, target in (links or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE, target, 0o777
            archive.addfile(entry)
    return buffer.getvalue()


@cache
def busybox_layer() -> bytes:
    """A root file system with a shell and the usual tools, from the package busybox-static."""
    applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
    files: dict[str, str | bytes] = dict.fromkeys(["bin/", "etc/", "root/", "tmp/", "usr/", "var/"], "")
    files["bin/busybox"] = BUSYBOX.read_bytes()
    files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\napp:x:1234:1234::/tmp:/bin/sh\n"
    files["etc/group"] = "root:x:0:\napp:x:1234:\n"
    links = {f"bin/{name}": "busybox" for name in applets if name != "busybox"}
    return tar_of(files, {**links, "usr/bin": "../bin"})


@cache
def _compressed(layer: bytes) -> bytes:
    return gzip.compress(layer, compresslevel=1, mtime=0)


@dataclass
class Image:
    """A manifest or an index, with every blob that it leads to."""

    descriptor: dict[str, Any]
    blobs: dict[str, bytes]
    id: str
    """The digest of its configuration. An index has that of this machine's image."""

    @property
    def digest(self) -> str:
        """That of the manifest or the index, as a registry shows it."""
        return str(self.descriptor["digest"])

    def layout(self) -> dict[str, bytes]:
        """The files of an OCI layout."""
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [self.descriptor]}).encode(),
            **{"blobs/" + digest.replace(":", "/"): data for digest, data in self.blobs.items()},
        }

    def archive(self) -> bytes:
        return tar_of(self.layout())


def _add(blobs: dict[str, bytes], media_type: str, content: bytes | dict[str, Any]) -> dict[str, Any]:
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    blobs[digest_of(data)] = data
    return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}


def tiny_image(
    files: Mapping[str, str | bytes] | None = None,
    *,
    config: Mapping[str, Any] | None = None,
    docker: bool = False,
    architecture: str = ARCHITECTURE,
) -> Image:
    """Busybox, with `files` as a second layer. `config` has the format's keys, such as Env and WorkingDir."""
    types = _DOCKER_TYPES if docker else _OCI_TYPES
    layers = [busybox_layer(), *([tar_of(files)] if files else [])]
    runs_on = {"architecture": architecture, "os": "linux"}
    blobs: dict[str, bytes] = {}
    settings = {
        **runs_on,
        "created": "2020-01-01T00:00:00Z",
        "config": {"Env": [PATH], **(config or {})},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]},
        "history": [{"created": "2020-01-01T00:00:00Z"} for _ in layers],
    }
    manifest: dict[str, Any] = {
        "schemaVersion": 2,
        "mediaType": types["manifest"],
        "config": _add(blobs, types["config"], settings),
        "layers": [_add(blobs, types["layer"], _compressed(layer)) for layer in layers],
    }
    descriptor = {**_add(blobs, types["manifest"], manifest), "platform": runs_on}
    return Image(descriptor, blobs, manifest["config"]["digest"])


def index_of(images: Sequence[Image]) -> Image:
    """One name for several platforms. It has Docker's media type if its first image has."""
    is_docker = images[0].descriptor["mediaType"] == _DOCKER_TYPES["manifest"]
    media_type = (_DOCKER_TYPES if is_docker else _OCI_TYPES)["index"]
    blobs = {digest: data for image in images for digest, data in image.blobs.items()}
    index = {"schemaVersion": 2, "mediaType": media_type, "manifests": [image.descriptor for image in images]}
    own = (image.id for image in images if image.descriptor["platform"]["architecture"] == ARCHITECTURE)
    return Image(_add(blobs, media_type, index), blobs, next(own, ""))


@dataclass
class Registry:
    address: str
    """Such as 127.0.0.1:41234."""
    folder: Path
    protected: bool

    def push(self, name: str, image: Image) -> str:
        """Stores it byte for byte as `name`, such as "tools/base:1". Returns the reference to pull."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            # This is the layout of skopeo's `dir:` transport, which converts nothing.
            files = {"version": b"Directory Transport Version: 1.1\n"}
            files["manifest.json"] = image.blobs[image.digest]
            for digest, data in image.blobs.items():
                files[digest.removeprefix("sha256:")] = data
            for listed in json.loads(files["manifest.json"]).get("manifests", []):
                files[listed["digest"].removeprefix("sha256:") + ".manifest.json"] = image.blobs[
                    listed["digest"]
                ]
            for file, data in files.items():
                Path(folder, file).write_bytes(data)
            argv = ["skopeo", "copy", "--quiet", "--all", "--preserve-digests", "--dest-tls-verify=false"]
            argv += [f"--dest-creds={USERNAME}:{PASSWORD}"] if self.protected else []
            subprocess.run(
                [*argv, f"dir:{folder}", f"docker://{self.address}/{name}"], check=True, timeout=120
            )
        return f"{self.address}/{name}"


@contextmanager
def registry(*, protected: bool = False, host: str = "127.0.0.1") -> Iterator[Registry]:
    """It speaks plain HTTP on a free port. If it is `protected`, it wants USERNAME and PASSWORD."""
    with tempfile.TemporaryDirectory(prefix="pinfold-registry-", dir="/var/tmp") as name:
        folder = Path(name)
        settings: dict[str, Any] = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": f"{host}:0"},
        }
        if protected:
            (folder / "passwords").write_text(f"{USERNAME}:{_HASHED_PASSWORD}\n")
            settings["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "passwords")}}
        (folder / "settings.yml").write_text(json.dumps(settings))
        argv = ["docker-registry", "serve", str(folder / "settings.yml")]
        # It would take any variable that starts with REGISTRY_ for a setting.
        env = {"PATH": os.environ["PATH"]}
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as server,
        ):
            try:
                while not (found := re.search(r'listening on ([^\s"]+)"', (folder / "log").read_text())):
                    assert server.poll() is None, (folder / "log").read_text()
                    time.sleep(0.01)
                yield Registry(found[1], folder, protected)
            finally:
                server.kill()
