"""The Inspect provider with a Dockerfile or a Compose file."""

import sys
import textwrap

import pytest
from inspect_ai import eval_async
from inspect_ai.util import ComposeConfig, ComposeService
from support import ROOT, need_root

from pinfold.adapters.inspect_ai import PinfoldSandboxEnvironment as Provider

sys.path.append(str(ROOT / "tests/outside"))
from registry import registry, tiny_image

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def look():
    async def solve(state, generate):
        state.metadata["seen"] = (await sandbox().exec(["cat", "note", "given"])).stdout
        return state
    return solve

@task
def written_for_docker():
    samples = [Sample("Go.", files={"given": "and a wren"}) for _ in range(2)]
    return Task(samples, solver=look(), sandbox="docker")
"""


@pytest.fixture(scope="module")
def image():
    need_root()
    with registry() as images:
        yield images.push("base:1", tiny_image({"etc/note": "pulled "}))


@pytest.fixture
async def start(tmp_path):
    started = []

    async def start(config, **metadata):
        if isinstance(config, str):
            (tmp_path / "compose.yaml").write_text(textwrap.dedent(config))
            config = str(tmp_path / "compose.yaml")
        await Provider.task_init("task", config)
        started.append(await Provider.sample_init("task", config, metadata))
        return started[-1]["default"]

    yield start
    for environments in started:
        await Provider.sample_cleanup("task", None, environments, False)


async def said(environment, command):
    result = await environment.exec(["sh", "-c", command])
    assert result.success, result
    return result.stdout.strip()


async def test_a_task_for_docker_runs_with_the_file_beside_it(image, tmp_path, monkeypatch):
    async def seen():
        [log] = await eval_async("task.py", sandbox="pinfold", model="mockllm/model", log_dir="logs")
        assert log.status == "success", log.error
        return {sample.metadata["seen"] for sample in log.samples}

    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.py").write_text(TASK)
    (tmp_path / "Dockerfile").write_text(f"FROM {image}\nWORKDIR /app\nCOPY note .\n")
    for note in ("built ", "built again "):
        (tmp_path / "note").write_text(note)
        assert await seen() == {f"{note}and a wren"}
    (tmp_path / "compose.yaml").write_text(f"services: {{default: {{image: '{image}', working_dir: /etc}}}}")
    assert await seen() == {"pulled and a wren"}
    (tmp_path / "pinfold.json").write_text("{}")
    assert await seen() == {"and a wren"}


async def test_a_services_settings_hold(start, image):
    environment = await start(f"""
        version: "3.8"
        services:
          worker:
            image: {image}
            x-default: true
            init: true
            command: tail -f /dev/null
            stop_grace_period: 1s
            environment: {{VERSION: 3.10, DEBUG: yes}}
            working_dir: /made/for/it
            user: app
            network_mode: none
            cpus: 0.5
            mem_limit: 0.25gb
            x-pinfold: {{limits: {{pids: 99}}}}
    """)
    assert await said(environment, "echo $(whoami) $PWD $VERSION $DEBUG") == "app /made/for/it 3.10 yes"
    held = (await environment.sandbox.info()).enforced
    assert (held.network, held.cpus, held.memory_bytes, held.pids) == ("none", 0.5, 256 << 20, 99)


async def test_variables_come_from_the_sample_the_environment_and_a_file(start, image, tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "set")
    monkeypatch.setenv("EMPTY", "")
    (tmp_path / ".env").write_text("SET=overridden\nBESIDE=beside\n")
    text = (
        "$SET ${BESIDE} ${EMPTY:-${UNSET-inner}} [${EMPTY-no}] ${SET:+yes} $$SET ${SAMPLE_METADATA_THE_BIRD}"
    )
    compose = (
        f"services: {{default: {{image: '${{SAMPLE_METADATA_IMAGE}}', environment: ['A={text}', SET]}}}}"
    )
    environment = await start(compose, **{"image": image, "the bird": "heron"})
    assert await said(environment, 'echo "$A" $SET') == "set beside inner [] yes $SET heron set"


async def test_a_build_has_its_file_arguments_and_target(start, image, tmp_path):
    (tmp_path / "context").mkdir()
    stages = f"FROM {image} AS first\nARG BIRD\nRUN echo $BIRD >/built\nFROM first\nRUN rm /built\n"
    (tmp_path / "context/other").write_text(stages)
    build = "{context: context, dockerfile: other, target: first, args: [BIRD=wren]}"
    assert await said(await start(f"services: {{default: {{build: {build}}}}}"), "cat built") == "wren"


async def test_a_command_that_serves_is_running_and_one_that_fails_is_reported(start, image):
    def running(command):
        service = ComposeService(image=image, command=command, network_mode="none")
        return start(ComposeConfig(services={"default": service}))

    assert await said(await running("httpd -f -h /etc"), "wget -qO- http://127.0.0.1/note") == "pulled"
    with pytest.raises(RuntimeError, match=r"code 127: .*absent"):
        await running("absent")


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ("}, database: {image: b}}", "has 2: default, database"),
        (", volumes: [a], cap_add: [b]}}", "services.default.volumes, services.default.cap_add"),
        ("}}\nnetworks: {inner: {internal: true}}", "networks"),
        (", build: {secrets: [a]}}}", "build.secrets"),
        (", deploy: {resources: {reservations: {}}}}}", "deploy.resources.reservations"),
        (", network_mode: 'service:other'}}", "service:other"),
        (", pull_policy: always}}", "always"),
        (", mem_limit: plenty}}", "plenty"),
        (", user: '${UNSET:?name one}'}}", "UNSET: name one"),
        (", user: '${UNSET/a/b}'}}", "no substitution"),
        (", x-local: true}}", "never-pulled"),
    ],
)
async def test_what_is_not_served_is_refused_by_name(start, rest, named):
    with pytest.raises(Exception, match=named):
        await start("services: {default: {image: '127.0.0.1:1/never-pulled'" + rest)
