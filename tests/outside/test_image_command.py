"""`pinfold image`, with the real skopeo, buildah and engines, and a registry of the tests' own."""

import base64
import json
import os
import pty
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from person import USER, Person, needs
from registry import PASSWORD, USERNAME, busybox_layer, index_of, registry, tiny_image

ESCAPE = "\x1b]0;owned\x07"


class Account(Person):
    """Buildah needs an ordinary user to be in /etc/passwd, and to have subordinate ids for other users.

    Hosts differ in who may open /dev/net/tun, so that user gets a /dev/net of their own.
    """

    def __init__(self, folder, build, uid, ids="alice:200000:65536\n", tun_mode="666"):
        self.prefix = []
        if uid != 0:
            (folder / "passwd").write_text(f"root:x:0:0::/root:/bin/sh\nalice:x:{uid}:{uid}::/:/bin/sh\n")
            (folder / "ids").write_text(ids)
            script = f"""cd {folder}; chmod 644 passwd ids; mount --bind passwd /etc/passwd
                mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; cd - >/dev/null
                mount -t tmpfs -o mode=755 net /dev/net; mknod -m {tun_mode} /dev/net/tun c 10 200
                exec setpriv --reuid {uid} --regid {uid} --clear-groups env "$@" """
            self.prefix = ["unshare", "-m", "sh", "-ec", script, "sh"]
        super().__init__(folder, build, uid)
        self.keep_state_apart()
        self.shell("mkdir ../tmp")
        self.env["TMPDIR"] = str(self.home / "tmp")

    def start(self, *argv, cwd=None, **streams):
        return subprocess.Popen([*self.prefix, *argv], cwd=cwd or self.project, env=self.env, **streams)

    def spawn(self, *argv, cwd=None, text=""):
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with self.start(*argv, cwd=cwd, text=True, **streams) as process:
            output, errors = process.communicate(text, timeout=120)
        return subprocess.CompletedProcess(argv, process.returncode, output, errors)

    def image(self, *words):
        return self.spawn(self.pinfold, "image", *words)

    def add(self, *words):
        done = self.image(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *words):
        done = self.image(*words, "--json")
        assert done.returncode == 125, done.stdout + done.stderr
        assert self.temporary_files() == []
        return json.loads(done.stdout)

    def names(self):
        return [json.loads(line)["name"] for line in self.image("list", "--json").stdout.splitlines()]

    def output(self, image, script):
        done = self.run(script, "--image", image, "--no-workspace", "--no-caller-tools")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write(self, name, content):
        path = self.project / name
        self.shell(f"mkdir -p {path.parent}; touch {path}")
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def temporary_files(self):
        return list((self.home / "tmp").iterdir())

    def keep_only_on_path(self, *tools):
        folder = self.folder / "path"
        folder.mkdir(mode=0o755)
        for tool in ("unshare", "sh", "chmod", "mknod", "mount", "setpriv", "env", *tools):
            (folder / tool).symlink_to(shutil.which(tool))
        self.env["PATH"] = str(folder)

    def take_for_docker_hub(self, hub):
        settings = f'[[registry]]\nprefix = "docker.io"\nlocation = "{hub.address}"\ninsecure = true\n'
        self.write("../.config/containers/registries.conf", settings)


@pytest.fixture(scope="module")
def hub():
    needs(
        all(map(shutil.which, ["docker-registry", "skopeo", "buildah"])),
        "docker-registry, skopeo and buildah",
    )
    with registry() as made:
        yield made


@pytest.fixture(scope="module")
def base(hub):
    return hub.push("base:latest", tiny_image())


@pytest.fixture(params=[0, USER], ids=["root", "user"])
def anyone(request, home, build):
    return Account(home, build, request.param)


@pytest.fixture
def root(home, build):
    return Account(home, build, 0)


@pytest.fixture
def user(home, build):
    return Account(home, build, USER)


def test_a_pulled_image_runs_with_no_daemon_and_is_listed_and_removed(anyone, hub):
    image = tiny_image({"greeting": "hello\n"}, config={"Env": ["PATH=/bin", "WHO=you"]})
    reference = hub.push("tools/greeter:1", image)
    pulled = anyone.image("pull", reference)
    assert (pulled.stdout, pulled.stderr) == (f"{reference} {image.id}\n", "")
    assert anyone.temporary_files() == []
    assert anyone.output(reference, "cat /greeting; echo $WHO") == "hello\nyou\n"
    assert re.search(rf"^{reference} .* own +no +{image.id}$", anyone.image("list").stdout, re.MULTILINE)

    assert anyone.add("pull", f"docker://{reference}", "second")["name"] == "second:latest"
    assert anyone.image("remove", reference, "second").stdout.startswith(f"removed {image.id}\nfreed ")
    assert anyone.names() == []
    assert anyone.refusal("remove", "second")["error_code"] == "NOT_FOUND"


def test_a_user_with_no_account_can_pull(home, build, base):
    person = Person(home, build, USER)
    done = person.spawn(person.pinfold, "image", "pull", base)
    assert done.returncode == 0, done.stderr
    assert person.run("echo ran", "--image", base).stdout == "ran\n"


@pytest.mark.parametrize("docker", [False, True], ids=["oci", "docker"])
def test_the_registrys_own_digests_name_what_is_pulled(root, hub, docker):
    own = tiny_image({"which": "own"}, docker=docker)
    index = index_of([tiny_image({"which": "other"}, docker=docker, architecture="s390x"), own])
    repository = hub.push(f"platforms-{docker:d}:1", index).removesuffix(":1")

    assert root.add("pull", f"{repository}:1")["digest"] == own.id
    for digest in (index.digest, own.digest, own.id):
        assert root.output(f"{repository}@{digest}", "cat /which") == "own"

    for version in (f"@{index.digest}", f"@{own.digest}", f":moved@{index.digest}"):
        root.add("prune", "--all")
        assert root.add("pull", repository + version)["digest"] == own.id
        assert root.output(repository + version, "cat /which") == "own"
    assert root.refusal("pull", f"{repository}@sha256:{'0' * 64}")["error_code"] == "NOT_FOUND"


def test_an_index_without_this_platform_is_not_found(root, hub):
    refusal = root.refusal("pull", hub.push("foreign:1", index_of([tiny_image(architecture="s390x")])))
    assert refusal["error_code"] == "NOT_FOUND"
    assert "architecture" in refusal["message"]


def test_a_private_registry_gets_the_password_that_docker_keeps(user):
    with registry(protected=True) as private:
        reference = private.push("secret:1", tiny_image())
        assert re.search("unauthorized.*skopeo login", user.refusal("pull", reference)["message"], re.DOTALL)
        login = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        user.write("../.docker/config.json", json.dumps({"auths": {private.address: {"auth": login}}}))
        assert user.add("pull", reference)["name"] == reference


def test_plain_http_is_only_for_loopback_unless_it_is_asked_for(root, base):
    # The kernel takes this address to the same listener, but it is not one of loopback's.
    elsewhere = base.replace("127.0.0.1", "0.0.0.0")
    assert "--insecure" in root.refusal("pull", elsewhere)["message"]
    assert root.add("pull", elsewhere, "--insecure")["name"] == elsewhere
    root.write("Dockerfile", f"FROM {elsewhere}\n")
    root.add("build", "-t", "built", ".", "--insecure")


def test_archives_come_from_a_file_a_pipe_or_a_folder(user, base):
    image = tiny_image({"from": "layout"})
    user.write("image.tar", image.archive())
    user.write("root.tar", busybox_layer())
    user.shell(f"""mkdir layout; tar -C layout -xf image.tar
        $PINFOLD image import image.tar file; $PINFOLD image import layout folder
        gzip -1 <root.tar | $PINFOLD image import - pipe
        $PINFOLD image pull --stdout {base} | $PINFOLD image import - relayed""")
    assert sorted(user.names()) == ["file:latest", "folder:latest", "pipe:latest", "relayed:latest"]
    assert user.output("folder", "cat /from") == "layout"
    assert user.output("pipe", "echo ran") == "ran\n"


def test_mistakes_are_refused_with_their_cause(root, hub):
    root.write("junk", "not an archive")
    for words, code, cause in [
        (["import", "absent", "name"], "NOT_FOUND", "absent"),
        (["import", "junk"], "INVALID_REQUEST", "name"),
        (["import", "junk", "name"], "INVALID_REQUEST", "archive"),
        (["import", ".", "name"], "INVALID_REQUEST", "oci-layout"),
        (["pull", f"{hub.address}/Upper"], "INVALID_REQUEST", "lowercase"),
        (["pull", f"{hub.address}/absent"], "NOT_FOUND", "manifest unknown"),
        (["build", "-t", "name", "."], "NOT_FOUND", "Dockerfile"),
        (["build", "-t", "name", "absent"], "NOT_FOUND", "not a folder"),
    ]:
        refusal = root.refusal(*words)
        assert (refusal["error_code"], cause in refusal["message"]) == (code, True), refusal
    assert root.names() == []


def test_a_missing_tool_is_named_with_its_package(root, base):
    root.write("Dockerfile", f"FROM {base}\n")
    root.keep_only_on_path()
    for words, package in [
        (["pull", base], "skopeo"),
        (["build", "-t", "name", "."], "buildah"),
        (["build", "-t", "name", "--tool", "docker", "."], "docker.io"),
        (["import", "--engine", "name"], "docker.io or podman"),
    ]:
        refusal = root.refusal(*words)
        assert refusal["error_code"] == "COMMAND_UNAVAILABLE"
        assert f"install the Debian package {package}" in refusal["message"]


def test_the_policy_of_the_daemon_in_use_decides_who_may_add(user, base):
    with user.served('add_images = "own"'):
        assert user.refusal("pull", base, "--shared")["error_code"] == "POLICY_DENIED"
        assert user.refusal("pull", base, "--profile", "absent")["error_code"] == "POLICY_DENIED"
        assert user.add("pull", base, "--profile", "p")["shared"] is False
        assert user.names() == [base]
    assert user.names() == []


def test_a_sandbox_is_saved_and_what_has_lost_its_name_is_pruned(root, base):
    with root.served('add_images = "shared"\nimages = ["*"]'):
        root.add("pull", base)
        box = root.shell(f"$PINFOLD sandbox create --image {base} --no-workspace").strip()
        saved = []
        for text in ("first", "second"):
            root.shell(f"$PINFOLD run --sandbox {box} -c 'echo {text} >/tmp/note'")
            saved.append(root.add("save", box[:8], "noted", "--shared"))
        assert root.output("noted", "cat /tmp/note") == "second\n"
        assert root.add("prune")["digests"] == []
        assert root.add("prune", "--shared")["digests"] == [saved[0]["digest"]]


def make_package(person):
    control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: tests\nDescription: greets\n"
    person.write("../package/DEBIAN/control", control)
    person.write("../package/opt/greet", "#!/bin/sh\necho hello from a package\n")
    person.shell("""chmod 755 ../package/DEBIAN ../package/opt/greet
        dpkg-deb -Zgzip --root-owner-group --build ../package greeter.deb""")


def test_a_dockerfile_installs_a_package_with_no_engine_and_its_steps_are_cached(anyone, base):
    make_package(anyone)
    anyone.write(
        "recipes/task",
        f"""FROM {base} AS installed
        ARG WORD
        COPY greeter.deb /
        RUN mkdir -p /var/lib/dpkg/info && touch /var/lib/dpkg/status && dpkg -i /greeter.deb \\
            && echo $WORD >/word && chown 1234:1234 /word \\
            && echo pid $$ >/pid && grep Seccomp: /proc/self/status >>/pid
        WORKDIR /opt
        FROM installed
        RUN false
        """,
    )
    anyone.env["DOCKER_HOST"] = f"unix://{anyone.folder}/no-engine"
    words = [
        "build",
        "-f",
        "recipes/task",
        "--build-arg",
        "WORD=a b",
        "--target",
        "installed",
        "-t",
        "task",
        ".",
    ]
    built = anyone.add(*words)
    assert anyone.temporary_files() == []
    assert anyone.output("task", "./greet; cat /word /pid; stat -c %u /word") == (
        "hello from a package\na b\npid 1\nSeccomp:\t2\n1234\n"
    )
    again = anyone.image(*words, "--progress", "plain")
    assert "Using cache" in again.stderr
    assert again.stdout == f"task:latest {built['digest']}\n"

    store = anyone.home / ".cache/pinfold/build-1"
    kept = json.loads((store / "overlay/overlay-images/images.json").read_text())
    assert [name for image in kept for name in image.get("names", [])] == [base]
    assert not (anyone.home / ".local/share/containers/storage/overlay-images").exists()
    anyone.add("prune", "--build-cache")
    assert not store.exists()
    assert anyone.names() == ["task:latest"]


def test_steps_have_a_network_of_their_own(anyone, base):
    anyone.write(
        "Dockerfile", f"FROM {base}\nRUN readlink /proc/self/ns/net >/net; ls /sys/class/net >/links\n"
    )
    assert anyone.add("build", "-t", "built", ".")["notices"] == []
    assert anyone.output("built", "cat /net") != f"{Path('/proc/self/ns/net').readlink()}\n"
    assert set(anyone.output("built", "cat /links").split()) & {"eth0", "tap0"}


def test_a_users_steps_cannot_reach_the_hosts_loopback_through_their_gateway(user, base):
    addresses = subprocess.check_output(["hostname", "-I"], text=True).split()
    needs(addresses and "." in addresses[0], "an IPv4 address beyond the loopback")
    with socket.create_server(("127.0.0.1", 0)) as inner, socket.create_server((addresses[0], 0)) as outer:
        # Slirp4netns leads its gateway's address to the host's loopback.
        targets = {"inner": ("10.0.2.2", inner.getsockname()[1]), "outer": outer.getsockname()}
        steps = [
            f"RUN nc -w 3 {host} {port} -e touch /{name}; true" for name, (host, port) in targets.items()
        ]
        user.write("Dockerfile", "\n".join([f"FROM {base}", *steps]))
        user.add("build", "-t", "built", ".")
    assert {"inner", "outer"} & set(user.output("built", "ls /").split()) == {"outer"}


def test_a_users_steps_get_no_network_where_its_gateway_cannot_be_closed(user, base):
    user.write("Dockerfile", f"FROM {base}\nRUN touch /made\n")
    noexec = 'mount -o bind,noexec "$TMPDIR" "$TMPDIR"; exec "$@"'
    user.prefix = ["unshare", "-m", "sh", "-ec", noexec, "sh", *user.prefix]
    assert "TMPDIR" in user.refusal("build", "-t", "built", "--network", "private", ".")["message"]


def test_steps_that_cannot_have_their_own_network_get_the_hosts_only_if_asked(home, build, hub, base):
    person = Account(home, build, USER, tun_mode="600")
    person.write("Dockerfile", f"FROM {base}\nRUN touch /made\n")
    assert "/dev/net/tun" in person.refusal("build", "-t", "built", "--network", "private", ".")["message"]
    offline = person.add("build", "-t", "built", ".")

    # As with `apt-get update`, the first step passes with no network, and must be run again with one.
    fetch = f"wget -q -O /fetched http://{hub.address}/v2/"
    person.write("Dockerfile", f"FROM {base}\nRUN {fetch}; true\nRUN test -s /fetched\n")
    message = person.refusal("build", "-t", "built", ".")["message"]
    assert "/dev/net/tun" in message
    assert "--network host" in message
    assert "RUN steps have no network" in str(offline["notices"])
    assert person.add("build", "-t", "built", "--network", "host", ".")["notices"] == []
    person.env["PINFOLD_BUILD_NETWORK"] = "host"
    assert person.add("build", "-t", "built", "--no-cache", ".")["notices"] == []
    assert person.output("built", "cat /fetched") == "{}"
    person.refusal("build", "-t", "built", "--no-cache", "--network", "none", ".")
    person.env["PINFOLD_BUILD_NETWORK"] = "bridge"
    assert "PINFOLD_BUILD_NETWORK" in person.refusal("build", "-t", "built", ".")["message"]


def test_a_runtime_that_fails_is_reported_and_chroot_must_be_asked_for(root, base):
    root.write("Dockerfile", f"FROM {base}\nRUN touch /made\n")
    root.env["BUILDAH_RUNTIME"] = "/bin/false"
    assert "--isolation chroot" in root.refusal("build", "-t", "built", ".")["message"]
    root.add("build", "-t", "built", "--isolation", "chroot", ".")
    assert root.output("built", "ls /made") == "/made\n"


def test_a_user_with_no_subordinate_ids_builds_with_a_warning(home, build, base):
    person = Account(home, build, USER, ids="")
    person.write("Dockerfile", f"FROM {base}\nRUN touch /made\n")
    assert "/etc/subuid" in str(person.add("build", "-t", "built", ".")["notices"])
    assert person.output("built", "ls /made") == "/made\n"


def test_short_names_are_docker_hubs_and_from_does_not_see_the_store(root, hub):
    hub.push("library/plain:12", tiny_image({"from": "hub"}))
    root.take_for_docker_hub(hub)
    root.add("pull", "plain:12", "only-here")
    root.write("Dockerfile", "FROM plain:12\n")
    root.add("build", "-t", "built", ".")
    assert root.output("built", "cat /from") == "hub"
    root.write("Dockerfile", "FROM only-here\n")
    assert "cannot see those in Pinfold's store" in root.refusal("build", "-t", "built", ".")["message"]


def on_a_terminal(person, *words):
    ours, theirs = pty.openpty()
    with person.start(person.pinfold, "image", *words, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as screen:
            while more := screen.read(4096):
                shown += more
    return shown.decode()


def test_a_terminal_gets_bars_and_no_control_from_an_image(root, base):
    shown = on_a_terminal(root, "pull", base)
    for stage in ("download", "send", "unpack"):
        assert re.search(rf"{stage} +\[#+\] 100%", shown), shown
    assert re.search(rf"\r\x1b\[K{base} sha256:\w+\r\n$", shown)

    root.write("title", ESCAPE + "last words\n")
    root.write("Dockerfile", f"FROM {base}\nCOPY title /\nRUN cat /title; exit 7\n")
    shown = on_a_terminal(root, "build", "-t", "failed", "--network", "none", ".")
    assert "\x1b" not in shown
    assert re.search(
        r"buildah could not build.*\\x1b]0;owned\\x07last words.*exit status 7", shown, re.DOTALL
    )
    assert "--isolation" not in shown


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(word):
    return subprocess.run(["pgrep", "-f", f"^sleep {word}"], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("anyone", "ending"),
    [(0, signal.SIGINT), (USER, signal.SIGKILL)],
    indirect=["anyone"],
    ids=["interrupt", "kill"],
)
def test_an_ended_build_leaves_no_process_and_no_file(anyone, base, ending):
    seconds = f"100.{secrets.randbelow(10**9)}"
    anyone.write("Dockerfile", f"FROM {base}\nRUN trap '' INT TERM; setsid sleep {seconds} & wait\n")
    with anyone.start(anyone.pinfold, "image", "build", "-t", "slow", "--network", "none", ".") as process:
        wait_until(lambda: is_running(seconds))
        assert "a build is using" in anyone.image("prune", "--build-cache").stderr
        process.send_signal(ending)
    assert process.returncode == -ending
    if ending == signal.SIGKILL:
        wait_until(lambda: not is_running(seconds))
        wait_until(
            lambda: anyone.image("prune", "--build-cache").returncode == 0 and not anyone.temporary_files()
        )
    assert not is_running(seconds)
    assert anyone.temporary_files() == []
    assert anyone.names() == []


def test_temporary_files_are_kept_off_a_tmpfs(root, base):
    # This stands in for skopeo, to say where it was told to put its files.
    root.write("bin/skopeo", "#!/bin/sh\necho $TMPDIR >&2; exit 1\n")
    (root.project / "bin/skopeo").chmod(0o755)
    root.put_first_on_path(root.project / "bin")
    assert f"{root.home}/tmp/pinfold-image-" in root.refusal("pull", base)["message"]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        root.env["TMPDIR"] = in_memory
        assert " /var/tmp/pinfold-image-" in root.refusal("pull", base)["message"]


def test_docker_gives_its_image_and_builds_where_there_is_no_buildah(root):
    needs(shutil.which("docker") and root.spawn("docker", "version").returncode == 0, "a Docker engine")
    name = f"pinfold-test-{secrets.token_hex(6)}:1"
    root.write("root.tar", busybox_layer())
    root.write("Dockerfile", f"FROM {name}\nRUN echo built >/by\n")
    made = [root.shell(f"docker import --change 'ENV WHO={name}' root.tar {name}").strip()]
    try:
        assert root.add("import", "--engine", name)["digest"] == made[0]
        assert root.output(name, "echo $WHO") == f"{name}\n"
        assert root.refusal("import", "--engine", "--tool", "docker", name + "0")["error_code"] == "NOT_FOUND"
        root.keep_only_on_path("docker")
        made.insert(0, root.add("build", "-t", "built", ".")["digest"])
        assert root.output("built", "cat /by") == "built\n"
    finally:
        subprocess.run(["docker", "rmi", *made], capture_output=True)


def test_podman_builds_and_gives_its_image(root, base):
    needs(shutil.which("podman"), "podman")
    store = f'[storage]\ndriver = "vfs"\ngraphroot = "{root.home}/podman"\nrunroot = "{root.folder}/r"\n'
    root.write("../storage.conf", store)
    root.write("../containers.conf", f'[engine]\nevents_logger = "none"\ntmp_dir = "{root.home}/libpod"\n')
    root.env["CONTAINERS_STORAGE_CONF"] = str(root.home / "storage.conf")
    root.env["CONTAINERS_CONF"] = str(root.home / "containers.conf")
    root.write("Dockerfile", f"FROM {base}\nRUN echo built >/by\n")
    built = root.add("build", "-t", "built", "--tool", "podman", "--network", "none", ".")
    assert root.output("built", "cat /by") == "built\n"
    taken = root.add(
        "import", "--engine", "--tool", "podman", built["digest"].removeprefix("sha256:"), "taken"
    )
    assert taken["digest"] == built["digest"]
