"""Harbor on Pinfold, on a machine that has no Docker engine and no network but its loopback."""

import fcntl
import importlib.util
import os
import re
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from person import USER, needs
from registry import registry, tiny_image

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
ENGINE_SOCKET = Path("/run/docker.sock")
DEBIAN_PROGRAMS = ["bash", "dpkg", "dpkg-deb", "dpkg-query", "dpkg-split", "sh", "tar"]

os.environ.update(HARBOR_TELEMETRY="off", HF_HUB_OFFLINE="1", LITELLM_LOCAL_MODEL_COST_MAP="True")


class WithoutHarbor(pytest.File):
    def collect(self):
        needs(False, "Harbor on Python 3.12, which ./dev test gets with micromamba")


def pytest_pycollect_makemodule(module_path, parent):
    has_harbor = importlib.util.find_spec("harbor")
    return None if has_harbor and has_harbor.origin else WithoutHarbor.from_parent(parent, path=module_path)


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("PINFOLD_BUILD_DIR", Path(__file__).parents[2] / "build"))


@pytest.fixture(scope="session", autouse=True)
def apart(tmp_path_factory):
    """Moves this process to namespaces of its own, where the ordinary user also has an account."""
    needs(os.geteuid() == 0, "root")
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        os.environ.pop(name, None)
    covers = {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nalice:x:{USER}:{USER}::/nonexistent:/bin/sh\n",
        "/etc/subuid": "alice:200000:65536\n",
        "/etc/subgid": "alice:200000:65536\n",
        **({ENGINE_SOCKET: ""} if ENGINE_SOCKET.exists() else {}),
    }
    for path, text in covers.items():
        cover = tmp_path_factory.mktemp("cover") / "file"
        cover.write_text(text)
        cover.chmod(0o644)
        subprocess.run(["mount", "--bind", cover, path], check=True)
    assert not ENGINE_SOCKET.is_socket()
    # As on most hosts, anyone may open the device that gives a user's build its network.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "net", "/dev/net"], check=True)
    subprocess.run(["mknod", "-m", "666", "/dev/net/tun", "c", "10", "200"], check=True)


@pytest.fixture
def home():
    with tempfile.TemporaryDirectory(prefix="pinfold-test-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def images(apart):
    with registry() as started:
        yield started


@pytest.fixture(scope="session")
def debian(images):
    """The reference of a small stand-in for Debian's image, with this host's bash and dpkg."""
    programs = [f"/usr/bin/{name}" for name in DEBIAN_PROGRAMS]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True)))
    files = {path[1:]: Path(path).read_bytes() for path in [*libraries, "/usr/sbin/ldconfig"]}
    files |= {f"bin/{name}": Path("/usr/bin", name).read_bytes() for name in DEBIAN_PROGRAMS}
    files |= dict.fromkeys(["var/lib/dpkg/status", "var/lib/dpkg/info/", "var/lib/dpkg/updates/"], "")
    files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/sh\n"
    files["etc/group"] = "root:x:0:\nnogroup:x:65534:\n"
    return images.push("debian:12", tiny_image(files))
