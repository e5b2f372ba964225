"""What Harbor's tasks and agents rely on in an environment."""

import asyncio
import http.server
import os
import subprocess
import threading
import time

import pytest
from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths
from registry import tiny_image

import pinfold
from pinfold.adapters.harbor import PinfoldEnvironment

NO_NETWORK = NetworkPolicy(network_mode="no-network")


@pytest.fixture(scope="module", autouse=True)
def daemon(apart, build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    argv = [build / "bin/pinfold", "serve", "--socket", folder / "socket", "--state-dir", folder / "state"]
    with subprocess.Popen(argv) as process, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PINFOLD_SOCKET", str(folder / "socket"))
        patch.setenv("PINFOLD_PROGRAM_DIR", str(build / "bin"))
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        while subprocess.run([argv[0], "status"], capture_output=True).returncode != 0:
            assert process.poll() is None
            time.sleep(0.01)
        yield
        process.terminate()


@pytest.fixture
def task(tmp_path):
    (tmp_path / "environment").mkdir()
    return tmp_path / "environment"


@pytest.fixture
async def make(task, tmp_path):
    made = []

    def make(settings, **keywords):
        config, paths = EnvironmentConfig(**settings), TrialPaths(tmp_path / "trial")
        keywords.setdefault("network_policy", NO_NETWORK)
        made.append(PinfoldEnvironment(task, "task", "trial", paths, config, **keywords))
        return made[-1]

    yield make
    for environment in made:
        await environment.stop(delete=True)


@pytest.fixture
def start(make):
    async def start(settings, force_build=False, **keywords):
        environment = make(settings, **keywords)
        await environment.start(force_build)
        return environment

    return start


@pytest.fixture
async def plain(start, debian):
    return await start({"docker_image": debian})


@pytest.fixture
def added(monkeypatch):
    """The calls that have pulled or built an image."""
    calls = []

    def count(name):
        real = getattr(pinfold.AsyncClient, name)

        async def counted(*arguments, **keywords):
            calls.append(name)
            return await real(*arguments, **keywords)

        monkeypatch.setattr(pinfold.AsyncClient, name, counted)

    count("pull_image")
    count("build_image")
    return calls


async def said(environment, command, **keywords):
    result = await environment.exec(command, **keywords)
    assert result.return_code == 0, result
    return (result.stdout or "").strip()


async def test_a_command_runs_in_bash_as_root_at_the_top_with_its_streams_merged(plain):
    result = await plain.exec("[[ $UID == 0 ]] && pwd; echo $HOME >&2; exit 3")
    assert (result.stdout, result.stderr, result.return_code) == ("/\n/root\n", None, 3)
    with plain.with_default_user("nobody"):
        assert await said(plain, "touch /logs/{agent,verifier,artifacts}/file; whoami") == "nobody"
        assert await said(plain, "whoami", user=0) == "root"


async def test_the_task_and_then_the_call_override_the_images_settings(start, images):
    config = {"User": "app", "WorkingDir": "/etc", "Env": ["PATH=/bin", "A=image", "B=image", "C=image"]}
    image = images.push("settings:1", tiny_image(config=config))
    show = "echo $(whoami) $PWD $A $B $C"
    assert await said(await start({"docker_image": image}), show) == "app /etc image image image"
    environment = await start({"docker_image": image, "workdir": "/new", "env": {"B": "task", "C": "task"}})
    assert await said(environment, show, env={"C": "call"}) == "app /new image task call"
    assert await said(environment, "pwd", cwd="/var") == "/var"


async def test_a_missing_folder_or_user_is_a_failed_result(plain):
    for keywords in ({"cwd": "/absent"}, {"user": "absent"}):
        result = await plain.exec("true", **keywords)
        assert result.return_code != 0 and "absent" in result.stdout


async def test_output_is_whole_and_reaches_the_callback(plain):
    heard = []

    async def hear(text, _stream):
        heard.append(text)

    with plain.scoped_output_callback(hear):
        result = await plain.exec("seq 1000000")
    assert result.stdout == "".join(heard) == "".join(f"{number + 1}\n" for number in range(1000000))


async def test_a_timeout_raises_and_spares_an_earlier_commands_service(plain):
    service = await said(plain, "sleep 600 & echo $!")
    with pytest.raises(RuntimeError, match="timed out"):
        await plain.exec("sleep 600", timeout_sec=1)
    assert await said(plain, "pidof sleep") == service


async def test_the_entrypoint_does_its_work_first_and_its_service_stays(start, images):
    script = '#!/bin/sh\nsleep 0.3; echo $WHO >/tmp/ready; httpd -p 80 -h /tmp; exec "$@"\n'
    image = images.push("entry:1", tiny_image({"entry": script}, config={"Entrypoint": ["/entry"]}))
    environment = await start({"docker_image": image, "env": {"WHO": "heron"}})
    assert await said(environment, "wget -qO- http://127.0.0.1/ready") == "heron"


async def test_an_entrypoint_that_fails_fails_the_start_and_leaves_no_sandbox(start, images):
    config = {"Entrypoint": ["sh", "-c", "echo no database >&2; exit 7"]}
    with pytest.raises(RuntimeError, match="code 7: no database"):
        await start({"docker_image": images.push("broken:1", tiny_image(config=config))})
    async with pinfold.AsyncClient() as client:
        assert await client.list_sandboxes() == []


async def test_the_tasks_limits_hold_unless_harbor_is_told_to_ignore_them(start, debian):
    settings = {"docker_image": debian, "cpus": 0.5, "memory_mb": 200, "storage_mb": 300}
    held = (await (await start(settings, limits={"pids": 99, "cpus": 1})).sandbox.info()).enforced
    assert (held.cpus, held.memory_bytes, held.disk_bytes, held.pids) == (0.5, 200 << 20, 300 << 20, 99)
    held = (await (await start(settings, memory_enforcement_policy="ignore")).sandbox.info()).enforced
    assert held.memory_bytes == 1 << 30


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.2", 80), http.server.BaseHTTPRequestHandler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield "wget -O- http://127.0.0.2/"
        listener.shutdown()


@pytest.mark.parametrize(
    ("policy", "options", "reaches"),
    [
        (NO_NETWORK, {"public_network": "host"}, False),
        (NetworkPolicy(network_mode="allowlist", allowed_hosts=["127.0.0.2", "::1"]), {}, True),
        (NetworkPolicy(network_mode="allowlist", allowed_hosts=["127.0.0.3"]), {}, False),
        (NetworkPolicy(), {"public_network": "host"}, True),
        (NetworkPolicy(), {"public_network": "none"}, False),
        (NetworkPolicy(), {"public_network": ["127.0.0.2"]}, True),
    ],
)
async def test_the_network_is_the_tasks(start, debian, server, policy, options, reaches):
    environment = await start({"docker_image": debian}, network_policy=policy, **options)
    assert ("HTTP/1.0 501" in (await environment.exec(server)).stdout.replace("1.1", "1.0")) == reaches


async def test_a_public_task_may_reach_any_name_but_not_the_host(start, debian, server):
    environment = await start({"docker_image": debian}, network_policy=NetworkPolicy())
    assert (await environment.sandbox.info()).enforced.allow[0].startswith("*")
    assert "Network refused 127.0.0.2:80" in (await environment.exec(server)).stdout


async def test_a_later_phase_gets_its_own_network(plain):
    await plain.set_network_policy(NetworkPolicy())
    assert (await plain.sandbox.info()).enforced.allow[0].startswith("*")
    await plain.set_network_policy(NO_NETWORK)
    assert (await plain.sandbox.info()).enforced.network == "none"


async def test_files_keep_their_content_and_stay_executable(plain, tmp_path):
    content = b"#!/bin/sh\necho ran; exit\n" + os.urandom(33 << 20)
    (tmp_path / "tool").write_bytes(content)
    (tmp_path / "tool").chmod(0o755)
    with plain.with_default_user("nobody"):
        await plain.upload_file(tmp_path / "tool", "/opt/new/renamed")
        await plain.upload_file(tmp_path / "tool", "/opt/new")
        assert await said(plain, "/opt/new/renamed; /opt/new/tool") == "ran\nran"
        await plain.download_file("/opt/new/tool", tmp_path / "back/tool")
    assert (tmp_path / "back/tool").read_bytes() == content
    assert os.access(tmp_path / "back/tool", os.X_OK)
    with pytest.raises(pinfold.NotFoundError):
        await plain.download_file("/absent", tmp_path / "back/absent")
    assert [path.name for path in (tmp_path / "back").iterdir()] == ["tool"]


async def test_a_downloaded_folder_has_no_link_to_the_hosts_files(plain, tmp_path):
    (tmp_path / "outside").write_text("the host's")
    links = f"ln -s {tmp_path}/outside absolute; ln -s ../outside relative; ln -s ../file sub/inside"
    await said(plain, f"cd /logs/agent; mkdir sub; echo text >file; {links}")
    await plain.download_dir("/logs/agent", tmp_path / "logs")
    assert sorted(path.name for path in (tmp_path / "logs").iterdir()) == ["file", "sub"]
    assert (tmp_path / "logs/sub/inside").read_text() == "text\n"


async def test_concurrent_trials_pull_once_and_later_ones_not_at_all(start, images, added):
    images.push("once:latest", tiny_image({"once": ""}))
    settings = {"docker_image": f"{images.address}/once"}
    await asyncio.gather(*(start(settings) for _ in range(4)))
    await start(settings, force_build=True)
    assert added == ["pull_image"]


async def test_a_task_is_built_again_only_when_it_changes(start, task, debian, added):
    (task / "Dockerfile").write_text(f"FROM {debian}\nCOPY tool /tool\n")
    (task / "tool").write_text("#!/bin/sh\necho ran\n")
    first, *_ = await asyncio.gather(*(start({}) for _ in range(4)))
    assert (await first.exec("/tool")).return_code == 126
    await first.stop(delete=True)
    await start({})
    assert added == ["build_image"]
    (task / "tool").chmod(0o755)
    assert await said(await start({}), "/tool") == "ran"


async def test_force_build_prefers_the_dockerfile_to_the_prebuilt_image(start, task, debian):
    (task / "Dockerfile").write_text(f"FROM {debian}\nENV BUILT=yes\n")
    assert await said(await start({"docker_image": debian}), "echo $BUILT") == ""
    assert await said(await start({"docker_image": debian}, force_build=True), "echo $BUILT") == "yes"


async def test_a_compose_file_sets_up_the_main_service_and_cannot_widen_the_network(start, task, debian):
    main = "{user: nobody, network_mode: host, environment: ['A=${WHO} has ${CPUS}']}"
    (task / "docker-compose.yaml").write_text(f"services: {{main: {main}}}")
    environment = await start({"docker_image": debian, "cpus": 1, "env": {"WHO": "heron"}})
    assert await said(environment, "echo $(whoami) $A") == "nobody heron has 1"
    assert (await environment.sandbox.info()).enforced.network == "none"


@pytest.mark.parametrize(
    ("settings", "keywords", "compose", "named"),
    [
        ({"gpus": 1}, {}, "", "GPU"),
        ({"os": "windows"}, {}, "", "Windows"),
        ({}, {}, "services: {database: {image: other}}", "database, main"),
        ({}, {}, "services: {main: {privileged: true}}", "services.main.privileged"),
        ({}, {"mounts": [{"type": "bind", "source": "/srv", "target": "/data"}]}, "", "/data"),
        (
            {},
            {"network_policy": NetworkPolicy(network_mode="allowlist", allowed_hosts=["10.0.0.0/8"])},
            "",
            "CIDR",
        ),
        ({}, {"misspelt": 1}, "", "misspelt"),
    ],
)
async def test_what_is_not_served_is_refused_by_name(make, task, settings, keywords, compose, named):
    make({"docker_image": "any"})
    if compose:
        (task / "docker-compose.yaml").write_text(compose)
    with pytest.raises((ValueError, RuntimeError), match=named):
        make({"docker_image": "any", **settings}, **keywords)
