"""A sandbox provider for Inspect AI: `Task(..., sandbox="pinfold")`. Each sample gets a lasting sandbox."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path
from typing import Any, Literal, overload

import anyio
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel

from .. import _errors, _records
from .._client import AsyncSandbox
from . import _compose, _containers
from ._shared import NO_TIMEOUT_SECONDS, SMALL_CAPTURE, Collector, exit_code_of, with_ending

__all__ = ["PinfoldConfig", "PinfoldSandboxEnvironment"]

# These refusals have no error code of their own.
_ABOUT_THE_USER = re.compile(r"^user |(not allow|cannot name a|has no|only its own) user\b")
_COMPOSE_FILES = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
_METADATA = "SAMPLE_METADATA_"


class PinfoldConfig(BaseModel, frozen=True, extra="allow"):
    """The keywords of `pinfold.Sandbox`. Any that is not listed here is passed on too."""

    backend: str | None = None
    profile: str | None = None
    image: str | None = None
    workspace: str | None = None
    read_only_paths: list[str] | None = None
    network: str | dict[str, list[str]] | None = None
    limits: dict[str, int | float] | None = None
    labels: dict[str, str] | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    user: str | None = None
    command_timeout_seconds: float | None = None
    idle_timeout_seconds: float | None = None
    close_on_disconnect: bool | None = None

    def __hash__(self) -> int:
        """Inspect keeps configurations in sets, and lists and dicts have no hash."""
        return hash((self.backend, self.profile, self.image, self.workspace))


@sandboxenv(name="pinfold")
class PinfoldSandboxEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["pinfold.json", *_COMPOSE_FILES, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return PinfoldConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Builds or pulls the image, unless a sample's metadata may choose it."""
        _containers.images().forget_builds()
        if _is_compose_file(config) and _METADATA in Path(str(config)).read_text():
            return
        if container := _container_of(config, {}):
            await _image_of(container)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if container := _container_of(config, metadata):
            container.options["labels"] = {"task": task_name, **container.options.get("labels", {})}
            return {"default": cls(await _containers.start(container, await _image_of(container)))}
        if isinstance(config, str):
            config = PinfoldConfig.model_validate_json(Path(config).read_bytes())
        options = config.model_dump(exclude_none=True) if config else {}
        options["labels"] = {"task": task_name, **options.get("labels", {})}
        options.setdefault("close_on_disconnect", True)
        return {"default": cls(await AsyncSandbox(**options))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await environment.as_type(cls).sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Nothing is retried, and the daemon's queue does the throttling."""
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            result, stdout, stderr = await self._run(cmd, limit, user, timeout, stdin=input, cwd=cwd, env=env)
        except FileNotFoundError as error:  # Its cwd.
            return ExecResult(success=False, returncode=126, stdout="", stderr=f"{error}\n")
        if result.os_error in ("EACCES", "EPERM"):
            raise PermissionError(getattr(errno, result.os_error), "Permission denied", cmd[0])
        if stdout.truncated or stderr.truncated:
            limit_text = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_text, stdout.text() + stderr.text())
        return ExecResult(result.ok, exit_code_of(result), stdout.text(), with_ending(stderr.text(), result))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        try:
            await self.sandbox.write_file(file, contents, user=user)
        except _errors.Error as error:
            raise _translated(error, file, user) from error

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        too_many = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE + 1
        try:
            data = await self.sandbox.read_file(file, max_bytes=too_many, user=user)
        except _errors.Error as error:
            raise _translated(error, file, user) from error
        if len(data) >= too_many:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    async def _run(
        self, argv: list[str], max_bytes: int, user: str | None, timeout: int | None, **options: Any
    ) -> tuple[_records.ExecResult, Collector, Collector]:
        stdout, stderr = Collector(max_bytes), Collector(max_bytes)
        try:
            result = await self.sandbox.exec(
                argv,
                user=user,
                timeout_seconds=timeout or NO_TIMEOUT_SECONDS,
                exact_bytes=True,
                capture=SMALL_CAPTURE,
                on_output=lambda output: (stdout if output.stream == "stdout" else stderr).add(output),
                **options,
            )
        except _errors.Error as error:
            if isinstance(error, _errors.NotFoundError) and str(error).startswith("enter cwd"):
                raise FileNotFoundError(str(error)) from error
            raise _translated(error, argv[0], user) from error
        ending = with_ending("", result).strip()
        if result.status == "timed_out":
            raise SandboxTimeoutError(ending, stdout.text() + stderr.text(), reason="command")
        if result.status in ("environment_interrupted", "outcome_unknown"):
            raise SandboxUnavailableError(ending)
        return result, stdout, stderr


def _is_compose_file(config: SandboxEnvironmentConfigType | None) -> bool:
    """Inspect's Docker provider takes a Compose file of any name."""
    return isinstance(config, str) and (is_compose_yaml(config) or config.endswith((".yaml", ".yml")))


def _container_of(
    config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
) -> _containers.Container | None:
    """Returns None for a configuration of Pinfold's own.

    Inspect's `parse_compose_yaml` fills in no variables, and refuses files that its Docker provider runs.
    """
    if isinstance(config, ComposeConfig):
        document, folder = config.model_dump(by_alias=True, exclude_unset=True), Path()
    elif not isinstance(config, str) or config.endswith(".json"):
        return None
    elif _is_compose_file(config):
        named = {_METADATA + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
        document, folder = _compose.load(Path(config), named), Path(config).parent
    elif is_dockerfile(config):
        build = _containers.Build(Path(config).parent, Path(config))
        return _containers.Container(build=build, command=_containers.KEEP_ALIVE, options={"network": "none"})
    else:
        return None
    return _compose.container_of(_compose.only_service(document)[1], folder.absolute())


async def _image_of(container: _containers.Container) -> _records.ImageInfo | None:
    if container.build:
        # The context is usually the task's folder, where each run adds a log. So it is built once in each
        # run, and the builder's cache decides what has changed.
        container.image = container.build.name("inspect-task", by_content=False)
    return await _containers.images().get(container, anew=True)


def _translated(error: _errors.Error, path: str, user: str | None) -> Exception:
    """Into what Inspect shows to the model as a tool error, where there is such a thing."""
    if user is not None and not error.errno and _ABOUT_THE_USER.search(str(error)):
        return SandboxUserUnsupportedError(str(error))
    if error.errno:
        return OSError(error.errno, os.strerror(error.errno), path)
    if isinstance(
        error, (_errors.PolicyDeniedError, _errors.UserRejectedError, _errors.PathOutsideWorkspaceError)
    ):
        return PermissionError(errno.EACCES, str(error))
    if isinstance(error, _errors.TooLargeError):
        return OSError(errno.E2BIG, str(error))
    if isinstance(error, _errors.InvalidRequestError):  # Such as a NUL in a model's command.
        return ToolError(str(error))
    return SandboxUnavailableError(str(error))
