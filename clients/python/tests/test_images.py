import asyncio
import io
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, Daemon, need_root, python_argv, wait_until

import pinfold

sys.path.append(str(ROOT / "tests/outside"))
from registry import busybox_layer, registry, tiny_image


@pytest.fixture(scope="module")
def hub():
    if not all(map(shutil.which, ["docker-registry", "skopeo", "buildah"])):
        pytest.skip("needs docker-registry, skopeo and buildah")
    with registry() as made:
        yield made


@pytest.fixture(scope="module")
def base(hub):
    return hub.push("base:latest", tiny_image())


@pytest.fixture
def own(folder):
    """The options of a client whose store starts empty."""
    return {"private": True, "state_dir": folder / "state"}


@pytest.fixture
def temporary(monkeypatch):
    """The folder that the tools' files go to."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        monkeypatch.setenv("TMPDIR", name)
        yield Path(name)


@pytest.fixture
def slow_build(folder, base):
    """A context whose one step does not end, and a way to ask whether that step is running."""
    need_root()
    seconds = f"100.{secrets.randbelow(10**9)}"
    (folder / "slow").mkdir()
    (folder / "slow/Dockerfile").write_text(f"FROM {base}\nRUN sleep {seconds}\n")
    probe = ["pgrep", "-f", f"^sleep {seconds}"]
    return folder / "slow", lambda: subprocess.run(probe, capture_output=True, check=False).returncode == 0


async def test_a_pull_goes_to_the_clients_own_daemon_and_reports_its_progress(twins, own, hub, client):
    image = tiny_image({"greeting": "hello"}, config={"WorkingDir": "/etc"})
    reference = hub.push("greeter:1", image)
    private = await twins.client(**own)
    events = []
    info = await private.pull_image(reference, progress=events.append)
    assert (info.name, info.digest, info.workdir, info.layers) == (reference, image.id, "/etc", 2)
    last = {event.stage: event for event in events}
    assert list(last) == ["download", "send", "unpack"]
    assert all(event.done_bytes == event.total_bytes > 0 for event in last.values())

    for named in (info, reference):
        result = await private.exec("cat /greeting", image=named)
        assert (result.stdout.text, result.image_digest) == ("hello", image.id)
    assert [each.name for each in await private.images()] == [reference]
    assert reference not in [each.name for each in client.images()]

    assert (await private.pull_image(reference, "other", shared=True)).shared
    assert (await private.remove_image(info)).digests == [image.id]
    assert [each.name for each in await private.images()] == ["other:latest"]


async def test_an_archive_is_a_path_bytes_a_file_or_a_folder(twins, own, folder):
    image = tiny_image()
    (folder / "image.tar").write_bytes(image.archive())
    for name, content in image.layout().items():
        (folder / "layout" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "layout" / name).write_bytes(content)
    client = await twins.client(**own)
    sources = [str(folder / "image.tar"), image.archive(), io.BytesIO(image.archive()), folder / "layout"]
    for number, source in enumerate(sources):
        assert (await client.import_image(source, f"image:{number}")).digest == image.id
    with pytest.raises(pinfold.InvalidRequestError):
        await client.import_image(b"no archive", "junk")
    with pytest.raises(FileNotFoundError):
        await client.import_image(folder / "absent", "junk")
    assert (await client.prune_images()).digests == []
    assert (await client.prune_images(all=True)).digests == [image.id]


async def test_a_sandbox_is_saved_as_an_image(twins, own):
    client = await twins.client(**own)
    box = await twins.sandbox(client, image=await client.import_image(busybox_layer(), "plain"))
    await box.write_file("/tmp/note", "kept")
    saved = await box.save_image("noted")
    assert (await client.exec("cat /tmp/note", image=saved)).stdout.text == "kept"


async def test_a_build_takes_its_options_and_a_failed_one_raises_its_last_lines(twins, own, folder, base):
    need_root()
    (folder / "context").mkdir()
    recipe = folder / "recipe"
    recipe.write_text(
        f"FROM {base} AS first\nARG WORD\nRUN echo $WORD >/word\nFROM first\nRUN echo last' 'words; exit 3\n"
    )
    client = await twins.client(**own)
    options = {"dockerfile": recipe, "build_args": {"WORD": "-a b"}, "network": "none"}
    events = []
    info = await client.build_image(
        folder / "context", "built", target="first", progress=events.append, **options
    )
    assert (await client.exec("cat /word", image=info)).stdout.text == "-a b\n"
    assert any("RUN echo" in event.line for event in events if event.stage == "build")
    with pytest.raises(pinfold.Error, match=r"last words\n.*exit status 3") as raised:
        await client.build_image(folder / "context", "failed", **options)
    assert raised.value.error_code == "COMMAND_FAILED"


def test_weaker_isolation_is_a_warning_and_a_notice(own, folder, base, monkeypatch, capsys):
    need_root()
    (folder / "Dockerfile").write_text(f"FROM {base}\n")
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    with pinfold.Client(**own) as client, pytest.warns(pinfold.LimitWarning, match="chroot"):
        assert "chroot" in client.build_image(folder, "built", progress=True).notices[0]
    assert "STEP 1/1" in capsys.readouterr().err


def test_refusals_have_their_kinds(folder, hub, base, monkeypatch):
    policy = '[profiles.p]\ncallers = ["$self"]\nadd_images = "own"\n'
    with Daemon(folder, policy) as daemon, pinfold.Client(socket=daemon.socket) as client:
        client.pull_image(base)
        with pytest.raises(pinfold.PolicyDeniedError):
            client.pull_image(base, shared=True)
        with pytest.raises(pinfold.NotFoundError, match="manifest unknown"):
            client.pull_image(f"{hub.address}/absent")
        with pytest.raises(pinfold.InvalidRequestError, match="buildah, docker, podman"):
            client.build_image(folder, "name", tool="make")
        monkeypatch.setenv("PATH", str(folder))
        with pytest.raises(pinfold.CommandUnavailableError, match="Debian package skopeo"):
            client.pull_image(base)


def test_the_engines_image_is_imported(own):
    if not shutil.which("docker") or subprocess.run(["docker", "version"], capture_output=True).returncode:
        pytest.skip("needs a Docker engine")
    name = f"pinfold-test-{secrets.token_hex(6)}:1"
    digest = subprocess.check_output(["docker", "import", "-", name], input=busybox_layer()).decode().strip()
    try:
        with pinfold.Client(**own) as client:
            info = client.import_image(name, engine=True)
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True, check=True)
    assert (info.name, info.digest) == (name, digest)


@pytest.mark.parametrize("stage", ["download", "send", "unpack"])
async def test_an_exception_from_progress_ends_the_call(twins, own, base, temporary, stage):
    def refuse(event):
        if event.stage == stage:
            raise ZeroDivisionError

    client = await twins.client(**own)
    with pytest.raises(ZeroDivisionError):
        await client.pull_image(base, progress=refuse)
    assert list(temporary.iterdir()) == []
    if stage != "unpack":  # By then, the daemon may finish before it hears of it.
        assert await client.images() == []


async def test_cancelling_a_task_ends_its_build(own, slow_build, temporary):
    context, is_running = slow_build
    async with pinfold.AsyncClient(**own) as client:
        task = asyncio.create_task(client.build_image(context, "slow", network="none"))
        await asyncio.to_thread(wait_until, lambda: task.done() or is_running())
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not is_running()
        assert list(temporary.iterdir()) == []
        assert await client.images() == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["interrupt", "kill"])
def test_a_build_ends_with_the_program_that_asked_for_it(slow_build, temporary, ending):
    context, is_running = slow_build
    source = f"""
        import pinfold, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pinfold.Client().build_image({str(context)!r}, "slow", network="none")
    """
    with subprocess.Popen(python_argv(source), stderr=subprocess.DEVNULL) as program:
        wait_until(is_running)
        program.send_signal(ending)
    wait_until(lambda: not is_running() and not list(temporary.iterdir()))
