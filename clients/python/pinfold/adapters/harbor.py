"""An environment for Harbor: `harbor run --env pinfold.adapters.harbor:PinfoldEnvironment`."""

from __future__ import annotations

import asyncio
import os
import shlex
import stat
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.paths import EnvironmentPaths
from pydantic import Field

from .. import _errors
from .._client import AsyncSandbox
from .._options import AllowList
from .._records import Output
from . import _compose, _containers
from ._shared import (
    NO_TIMEOUT_SECONDS,
    REFUSED,
    SMALL_CAPTURE,
    Collector,
    exit_code_of,
    is_for_the_model,
    with_ending,
)

__all__ = ["PinfoldEnvironment", "PinfoldOptions"]

_ROOT = "0"
# These refusals have the same error code as a sandbox that is gone.
_NO_SUCH_FOLDER_OR_USER = ("enter cwd", "the sandbox has no user", "the sandbox has no group")
_MIB = 1 << 20
# Harbor sets no bound, so one command could otherwise fill the memory that all trials share.
_MAX_OUTPUT_BYTES = 256 * _MIB
_DOWNLOAD_PIECE_BYTES = 32 * _MIB


class PinfoldOptions(EnvironmentOptions):
    """What `--ek KEY=VALUE` may set."""

    profile: str | None = Field(default=None, description="The profile in the daemon's policy.")
    public_network: Literal["host", "none"] | list[str] | None = Field(
        default=None,
        description="What a public task gets in place of the allow-list ['*']: another, host or none.",
    )
    limits: dict[str, int | float] = Field(
        default_factory=dict, description="The sandbox's limits, such as pids, where the task names none."
    )


class PinfoldEnvironment(BaseEnvironment):
    """Each trial gets a lasting sandbox on the namespace back end."""

    options_model = PinfoldOptions
    options: PinfoldOptions

    _sandbox: AsyncSandbox | None = None
    _shell = "bash"

    @staticmethod
    def type() -> str:
        return "pinfold"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        """Harbor refuses, by name, a task that needs any other."""
        return EnvironmentCapabilities(
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    @property
    def sandbox(self) -> AsyncSandbox:
        if self._sandbox is None:
            raise RuntimeError(f"the environment of {self.environment_name} is not running")
        return self._sandbox

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir, docker_image=self.task_env_config.docker_image
        )
        if self._host_mounts:
            targets = ", ".join(mount["target"] for mount in self._host_mounts)
            raise ValueError(f"Pinfold does not mount the host's folders in a trial: {targets}")
        self._container(force_build=False)

    def _compose_service(self) -> dict[str, Any]:
        file = self.environment_dir / definition.COMPOSE_FILE_NAME
        if not file.exists():
            return {}
        memory_mb = self._effective_memory_mb
        from_harbor = {
            "CONTEXT_DIR": self.environment_dir.resolve(),
            "CPUS": self._effective_cpus,
            "MEMORY": memory_mb and f"{memory_mb}M",
            "PREBUILT_IMAGE_NAME": self.task_env_config.docker_image,
        }
        variables = self._startup_env() | {name: str(value) for name, value in from_harbor.items() if value}
        document = _compose.load(file, variables)
        # Harbor adds its main service to any file that lacks it.
        if isinstance(document, dict) and isinstance(document.get("services"), dict):
            document["services"].setdefault(MAIN_SERVICE_NAME, {})
        return _compose.only_service(document)[1]

    def _container(self, *, force_build: bool) -> _containers.Container:
        task, folder = self.task_env_config, self.environment_dir
        service = {"command": _containers.KEEP_ALIVE, **self._compose_service()}
        if definition.should_use_prebuilt_docker_image(
            folder, docker_image=task.docker_image, force_build=force_build
        ):
            service = {"image": task.docker_image, **service, "build": None}
        elif (folder / definition.DOCKERFILE_NAME).exists():
            service.setdefault("build", ".")
        container = _compose.container_of(service, folder)

        options = container.options
        memory_mb, storage_mb = self._effective_memory_mb, self._effective_storage_mb
        limits = {
            "cpus": self._effective_cpus,
            "memory_bytes": memory_mb and memory_mb * _MIB,
            "disk_bytes": storage_mb and storage_mb * _MIB,
        }
        named = {key: value for key, value in limits.items() if value}
        options["limits"] = self.options.limits | named | options["limits"]
        options["env"] = options.get("env", {}) | self._startup_env()
        options["labels"] = {"task": self.environment_name, "trial": self.session_id}
        self._compose_network = options.get("network")
        options["network"] = self._network(self.network_policy)
        options["profile"] = self.options.profile
        if task.workdir:
            options["cwd"] = task.workdir
        return container

    def _network(self, policy: NetworkPolicy) -> str | AllowList | None:
        """A task's own files can narrow what the run allows, and never widen it."""
        if policy.network_mode == NetworkMode.NO_NETWORK or self._compose_network == "none":
            return "none"
        if policy.network_mode == NetworkMode.ALLOWLIST:
            return {"allow": [f"[{host}]" if ":" in host else host for host in policy.allowed_hosts]}
        public = self.options.public_network
        return {"allow": public} if isinstance(public, list) else public

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self.sandbox.set_network(self._network(network_policy) or {"allow": ["*"]})

    async def start(self, force_build: bool) -> None:
        container = self._container(force_build=force_build)
        if container.build:
            container.image = await asyncio.to_thread(container.build.name, "harbor-task", by_content=True)
        image = await _containers.images().get(container, anew=force_build)
        try:
            self._sandbox = await _containers.start(container, image)
        except _errors.Error as error:
            if not str(error).startswith(("limits.cpus", "limits.memory_bytes")):
                raise
            remedy = "To run the task without its own limits, pass `--cpus ignore --memory ignore`"
            raise RuntimeError(f"{error}. {remedy}") from error
        if not (await self.sandbox.exec(["bash", "-c", ":"])).ok:
            self._shell = "sh"
        await self._upload_environment_dir_after_start()
        paths = EnvironmentPaths.for_os(self.os)
        logs = [paths.agent_dir, paths.verifier_dir, paths.artifacts_dir, *self._mount_targets()]
        made = await self.ensure_dirs(list(dict.fromkeys(map(str, logs))))
        if made and made.return_code != 0:
            raise RuntimeError(f"the log folders could not be made: {made.stdout}")

    async def stop(self, delete: bool) -> None:
        """The sandbox goes either way, as a container does. The image stays, for the next trial."""
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.close()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """As in Harbor's Docker environment, stderr is part of stdout and a timeout raises RuntimeError."""
        output, callback = Collector(_MAX_OUTPUT_BYTES), self._output_callback()
        user = self._resolve_user(user)

        async def collect(chunk: Output) -> None:
            output.add(chunk)
            if callback:
                await callback(chunk.text, "stdout")

        try:
            result = await self.sandbox.exec(
                [self._shell, "-c", command],
                cwd=cwd or None,
                env=self._merge_env(env),
                user=None if user is None else str(user),
                timeout_seconds=timeout_sec or NO_TIMEOUT_SECONDS,
                merge_streams=True,
                exact_bytes=True,
                capture=SMALL_CAPTURE,
                on_output=collect,
            )
        except _errors.Error as error:
            if not is_for_the_model(error) and not str(error).startswith(_NO_SUCH_FOLDER_OR_USER):
                raise
            return ExecResult(stdout=f"{error}\n", return_code=REFUSED)
        if result.status == "timed_out":
            raise RuntimeError(f"Command timed out. {with_ending('', result).strip()}")
        if result.status in ("environment_interrupted", "outcome_unknown"):
            raise RuntimeError(with_ending("", result).strip())
        return ExecResult(stdout=with_ending(output.text(), result) or None, return_code=exit_code_of(result))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        if target_path.endswith("/") or await self.is_dir(target_path, user=_ROOT):
            target_path = str(PurePosixPath(target_path, source.name))
        with source.open("rb") as file:
            await self.sandbox.write_file(target_path, file, mode=source.stat().st_mode & 0o777, user=_ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.sandbox.write_folder(target_dir, source_dir, user=_ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        target = Path(target_path)
        if target.is_dir():
            target /= PurePosixPath(source_path).name
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                while piece := await self.sandbox.read_file(
                    source_path, offset=file.tell(), max_bytes=_DOWNLOAD_PIECE_BYTES, user=_ROOT
                ):
                    await asyncio.to_thread(file.write, piece)
            if (await self.exec(f"test -x {shlex.quote(source_path)}", user=_ROOT)).return_code == 0:
                draft.chmod(draft.stat().st_mode | stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH)
            draft.replace(target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        target = Path(target_dir)
        target.mkdir(parents=True, exist_ok=True)
        try:
            await self.sandbox.read_folder(source_dir, target, user=_ROOT)
        finally:
            for link in _remove_links_that_leave(target):
                self.logger.warning(f"{link} was left out: it is a link that leads out of {target}")


def _remove_links_that_leave(folder: Path) -> list[Path]:
    """Harbor reads and writes in these folders on the host, where such a link would lead it to any file."""
    folder = folder.resolve()
    leaving = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(folder):
                leaving.append(path)
    for path in leaving:
        with suppress(FileNotFoundError):
            path.unlink()
    return leaving
