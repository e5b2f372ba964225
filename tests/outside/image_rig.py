"""Archives that are made entry by entry, and a daemon to import them into."""

import gzip
import hashlib
import io
import json
import os
import platform
import socket
import subprocess
import tarfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from person import USER, Person
from project_site import Wire, wait_for

OTHER = 61002
BUSYBOX = Path("/bin/busybox")
# Who starts the daemon, who calls it, and whether that user has subordinate ids.
HOSTS = {
    "root": (0, 0, False),
    "user-of-root": (0, USER, False),
    "user": (USER, USER, True),
    "user-with-one-id": (USER, USER, False),
}
PROFILE = 'execute = "allow"\nworkspaces = ["/"]\n'
OPEN = 'images = ["*"]\nother_users = ["namespace"]\nadd_images = "own"\n'


def entry(name, kind=tarfile.REGTYPE, data=b"", owner=(0, 0), **members):
    made = tarfile.TarInfo(name)
    made.type, made.size, made.mtime = kind, len(data), 1_500_000_000
    made.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    made.uid, made.gid = owner
    for key, value in members.items():
        setattr(made, key, value)
    return made, data


def file(name, data="", **members):
    return entry(name, data=data.encode() if isinstance(data, str) else data, **members)


def folder(name, **members):
    return entry(name, tarfile.DIRTYPE, **members)


def link(name, target, **members):
    return entry(name, tarfile.SYMTYPE, linkname=str(target), **members)


def hard_link(name, target, **members):
    return entry(name, tarfile.LNKTYPE, linkname=str(target), **members)


def tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for header, data in entries:
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def packed(program, data):
    return subprocess.run([program, "-c"], input=data, capture_output=True, check=True).stdout


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


@cache
def base_layer():
    """Busybox, and the users `app` (999, also in `extra`) and `node` (1000)."""
    applets = set(subprocess.check_output([BUSYBOX, "--list"], text=True).split()) - {"busybox"}
    return tar(
        *(folder(name) for name in ["bin", "etc", "home", "root", "var"]),
        folder("tmp", mode=0o1777),
        folder("home/app", mode=0o700, owner=(999, 998)),
        file("bin/busybox", BUSYBOX.read_bytes(), mode=0o755),
        *(link(f"bin/{name}", "busybox") for name in sorted(applets)),
        file(
            "etc/passwd",
            "root:x:0:0::/root:/bin/sh\napp:x:999:998::/home/app:/bin/sh\nnode:x:1000:1000::/tmp:/bin/sh\n",
        ),
        file("etc/group", "root:x:0:\napp:x:998:\nextra:x:50:app\nnode:x:1000:\n"),
    )


class Layout:
    """An OCI layout of these layers. Change `files` before `archive` to damage it."""

    def __init__(self, *layers, compress=None, diff_ids=None, **settings):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest(layer) for layer in layers]}
        config = self.add(
            "config.v1+json",
            {"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs},
        )
        compress = compress or (lambda data: gzip.compress(data, 1, mtime=0))
        self.layers = [self.add("layer.v1.tar+gzip", compress(layer)) for layer in layers]
        manifest = self.add("manifest.v1+json", {"schemaVersion": 2, "config": config, "layers": self.layers})
        self.digest, self.manifest_digest = config["digest"], manifest["digest"]
        manifest["annotations"] = {"org.opencontainers.image.ref.name": "1"}
        self.files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [manifest]}).encode()

    def add(self, media_type, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files[self.path_of(digest(data))] = data
        return {
            "mediaType": f"application/vnd.oci.image.{media_type}",
            "digest": digest(data),
            "size": len(data),
        }

    @staticmethod
    def path_of(blob):
        return "blobs/" + blob.replace(":", "/")

    def archive(self, prefix=""):
        return tar(*(file(prefix + name, data) for name, data in self.files.items()))


def image(*entries, **settings):
    """The archive of the base, with `entries` as a second layer."""
    return Layout(base_layer(), *([tar(*entries)] if entries else []), **settings).archive()


class Caller(Wire):
    def open_stream(self, name, **params):
        request = self.start("image.import", name=name, stream=True, **params)
        self.receive_until(lambda: self.streams or request in self.replies)
        return request, socket.socket(fileno=self.streams.pop()) if self.streams else None

    def add(self, name, archive, **params):
        request, stream = self.open_stream(name, **params)
        if stream is None:
            return self.wait(request)
        with stream:
            with suppress(BrokenPipeError, ConnectionResetError):  # The reply says why.
                stream.sendall(archive)
                stream.shutdown(socket.SHUT_WR)
            return self.wait(request)

    def export(self, name, **params):
        request = self.start("image.export", name=name, stream=True, **params)
        self.receive_until(lambda: self.streams or request in self.replies)
        archive = b""
        if self.streams:
            with os.fdopen(self.streams.pop(), "rb") as stream:
                archive = stream.read()
        assert self.wait(request) == {"bytes": len(archive)}
        return archive

    def run(self, command, **params):
        result = self.call("exec", command=command, **params)
        assert result["exit_code"] == 0, result["body"]
        return result["stdout"]["text"]

    def create(self, **params):
        return self.call("sandbox.create", **params)["sandbox"]

    def names(self, **params):
        return [listed["name"] for listed in self.call("image.list", **params)["images"]]


class Host:
    def __init__(self, home, build, kind):
        self.server, uid, self.has_ranges = HOSTS[kind]
        self.has_users = self.server == 0 or self.has_ranges
        self.person = Person(home, build, uid)
        self.home, self.own = home, home / "daemon"
        self.own.mkdir()
        os.chown(self.own, self.server, self.server)
        self.store = self.own / f"state/layers/images/{uid}"
        self.daemon, self.callers = None, []

    def serve(self, keys=OPEN, *options):
        """`keys` are those of the first profile, and may go on to others."""
        self.stop()
        policy = self.own / "policy.toml"
        policy.write_text(
            f"version = 1\n[profiles.p]\ncallers = [{self.person.uid}, {OTHER}]\n{PROFILE}{keys}"
        )
        (self.home / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\nann:x:{USER}:{USER}::/none:/bin/sh\n")
        (self.home / "ranges").write_text("ann:300000:65536\n" if self.has_ranges else "")
        script = """chmod 644 passwd ranges; mount --bind passwd /etc/passwd
            mount --bind ranges /etc/subuid; mount --bind ranges /etc/subgid; exec "$@" """
        become = ["setpriv", f"--reuid={self.server}", f"--regid={self.server}", "--clear-groups"]
        where = ["--socket", self.own / "socket", "--state-dir", self.own / "state", "--policy", policy]
        self.daemon = subprocess.Popen(
            [
                "unshare",
                "-m",
                "sh",
                "-ec",
                script,
                "sh",
                *become,
                self.person.pinfold,
                "serve",
                *where,
                *options,
            ],
            cwd=self.home,
            env=self.person.env | {"PINFOLD_IMAGE_DIR": str(self.home / "folders")},
        )
        return self.connect()

    def connect(self, uid=None):
        def attempt():
            assert self.daemon.poll() is None
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return Caller(self.own / "socket", self.person.uid if uid is None else uid)
            return None

        self.callers.append(wait_for(attempt))
        return self.callers[-1]

    def stop(self):
        while self.callers:
            self.callers.pop().socket.close()
        if self.daemon:
            self.daemon.terminate()
            self.daemon.wait()
        self.daemon = None

    def stored(self):
        """All that the caller's store has, to a depth of two."""
        return {str(path.relative_to(self.store)) for path in self.store.glob("*/*")}

    def log(self, kind):
        lines = [
            line
            for path in sorted(self.own.glob("state/*/*.jsonl"))
            for line in path.read_text().splitlines()
        ]
        return [record for record in map(json.loads, lines) if record["type"] == kind]


@contextmanager
def host_of(home, build, kind):
    host = Host(home, build, kind)
    try:
        yield host
    finally:
        host.stop()
