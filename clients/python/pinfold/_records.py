"""What the daemon sends, as typed views of its JSON."""

from __future__ import annotations

import builtins
from base64 import b64decode
from typing import TYPE_CHECKING, Any, ClassVar

from ._errors import CommandError, TooLargeError


class Record:
    """Fields are attributes, those newer than this package too. One that the daemon left out is None."""

    raw: dict[str, Any]
    """The JSON object as it came."""
    _fields: ClassVar[dict[str, str]] = {}
    _kinds: ClassVar[dict[str, type[Record]]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: kind.removesuffix(" | None") for name, kind in cls.__annotations__.items()}
        cls._fields = {**cls._fields, **own}
        Record._kinds[cls.__name__] = cls

    def __init__(self, raw: dict[str, Any]) -> None:
        self.raw = raw

    if not TYPE_CHECKING:  # So that a checker still finds a misspelt field.

        def __getattr__(self, name):
            if name not in self._fields and name not in vars(self).get("raw", ()):
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            value = self.raw.get(name)
            kind = self._kinds.get(self._fields.get(name, "").removeprefix("list[").removesuffix("]"))
            if kind and isinstance(value, list):
                return [kind(each) for each in value]
            return kind(value) if kind and isinstance(value, dict) else value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._fields, *self.raw})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.raw == other.raw

    def __repr__(self) -> str:
        names = [name for name in {**self._fields, **self.raw} if self.raw.get(name) not in (None, [])]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


class _Piece(Record):
    @property
    def text(self) -> str:
        """Whole characters, except with `exact_bytes`, where one may be cut in two."""
        text: str | None = self.raw.get("text")
        return self.data.decode(errors="replace") if text is None else text

    @property
    def data(self) -> bytes:
        """With `exact_bytes`, as the command wrote them. Without, invalid UTF-8 has become U+FFFD."""
        return b64decode(self.raw["base64"]) if "base64" in self.raw else self.text.encode()


class ImageProgress(Record):
    """How far a pull, an import or a build has come."""

    stage: str
    """It is "download", "build", "export", "send" or "unpack"."""
    done_bytes: int | None
    total_bytes: int | None
    """It is None where the size is not known."""
    line: str | None
    """The stage "build" has this line of the tool's output, safe for a terminal, and no bytes."""


# BEGIN GENERATED records: edit protocol/protocol.toml, and run protocol/generate.py.
class Artifact(Record):
    id: str
    bytes: int
    sha256: str
    name: str
    media_type: str
    expires_unix: float


class _StreamFields(Record):
    text: str
    bytes: int
    dropped_bytes: int
    lossy: bool
    sha256: str
    artifact: Artifact | None
    artifact_error: str | None


class Usage(Record):
    cpu_seconds: float | None
    peak_memory_bytes: int | None


class Enforced(Record):
    """What the kernel held the command to. A limit that is unset was not enforced."""

    network: str
    cpus: float | None
    memory_bytes: int | None
    pids: int | None
    scratch_bytes: int | None
    file_bytes: int | None
    disk_bytes: int | None
    allow: list[str] | None


class NetworkRefusal(Record):
    """A connection that the proxy would not make."""

    host: str
    port: int
    reason: str


class CodeException(Record):
    """What `code` raised and did not catch."""

    type: str
    message: str
    line: int | None


class _CodeOutputFields(Record):
    type: str
    text: str
    trailing: bool
    columns: list[str]
    rows: Any
    total_rows: int | None
    media_type: str | None
    artifact: Artifact | None
    artifact_error: str | None


class Context(Record):
    """The lasting interpreter that `code` ran in."""

    name: str
    fresh: bool
    lost: bool


class Changes(Record):
    """A change set: what a command did to the host's folders, in a staged or tracked workspace."""

    id: str
    state: str
    added: int
    modified: int
    deleted: int


class ChangeSetInfo(Record):
    id: str
    state: str
    added: int
    modified: int
    deleted: int
    workspace: str
    sandbox: str | None
    profile: str
    created_unix: float
    bytes: int
    notices: list[str]


class _ChangedFileFields(Record):
    path: str
    change: str
    type: str
    mode: int
    bytes: int
    sha256_before: str | None
    sha256_after: str | None
    state: str


class _ExecResultFields(Record):
    id: str
    backend: str
    generation: int | None
    status: str
    started: bool
    exit_code: int | None
    signal: int | None
    os_error: str | None
    error_code: str | None
    duration_seconds: float
    deadline_source: str
    stdout: Stream
    stderr: Stream
    body: str
    artifact: Artifact | None
    artifact_error: str | None
    usage: Usage
    limits_hit: list[str]
    network_refusals: list[NetworkRefusal]
    enforced: Enforced
    warnings: list[str]
    stock: str | None
    result: Any
    result_error: str | None
    exception: CodeException | None
    context: Context | None
    notices: list[str]
    changes: Changes | None
    image_digest: str | None
    outputs: list[CodeOutput]


class Output(_Piece):
    """A piece of live output from the `stream` "stdout" or "stderr"."""

    stream: str


class OutputChunk(_Piece):
    """A piece of a detached command's stream. An `offset` past the one asked for means bytes are gone."""

    offset: int
    next_offset: int
    eof: bool


class Approval(Record):
    """A question from the policy, with the plan that it is about."""

    id: str | None
    approval: str
    caller: Any
    rule: str | None
    expires_unix: float
    method: str | None
    command: str | None
    argv: list[str] | None
    code: str | None
    language: str | None
    interpreter: str | None
    tools: list[str] | None
    context: str | None
    sandbox: str | None
    backend: str | None
    profile: str | None
    image: str | None
    workspace: str | None
    read_only_paths: list[str] | None
    network: str | None
    allow: list[str] | None
    limits: Any
    user: str | None
    cwd: str | None
    env: dict[str, str] | None
    stdin_open: bool | None
    tty: bool | None
    timeout_seconds: float | None
    labels: dict[str, str] | None
    shell: str | None
    permit: list[str] | None
    writable_paths: list[str] | None
    caller_tools: Any
    workspace_mode: str | None
    writes: str | None
    env_set: list[str] | None
    handle: str | None
    policy: str | None
    path: str | None
    bytes: int | None
    sha256: str | None
    offset: int | None
    more: bool | None
    mode: int | None
    names: list[str] | None
    tool: str | None
    arguments: Any
    exec: str | None
    loop: str | None
    step: int | None
    changes: Changes | None
    files: list[ChangedFile] | None
    diff: str | None
    needs_reason: bool | None
    to_host: str | None
    to_port: int | None


class SandboxInfo(Record):
    sandbox: str
    backend: str
    state: str
    generation: int
    workspace: str | None
    image: str | None
    enforced: Enforced
    labels: dict[str, str]
    warnings: list[str]
    writable_paths: list[str]
    workspace_mode: str
    image_digest: str | None


class ServerInfo(Record):
    version: str
    protocol: int
    features: list[str]
    cgroup: str
    warnings: list[str]
    policy: str
    writable_paths: list[str]


class SnapshotInfo(Record):
    snapshot: str
    sandbox: str
    created_unix: float
    workspace: str | None
    image: str | None
    bytes: int | None
    damaged: bool


class ImageInfo(Record):
    """An image in the daemon's store."""

    name: str | None
    digest: str
    shared: bool
    bytes: int
    layers: int
    added_unix: float
    in_use: bool
    env: dict[str, str]
    workdir: str | None
    user: str | None
    entrypoint: list[str]
    cmd: list[str]
    notices: list[str]


class RemovedImages(Record):
    digests: list[str]
    freed_bytes: int


class FolderResult(Record):
    """A folder that was copied into or out of a sandbox."""

    entries: int
    file_bytes: int
    bytes: int
    notices: list[str]
    changes: Changes | None


class CodeActResult(Record):
    id: str
    status: str
    output: str | None
    result: Any
    steps: int
    error: str | None
    warnings: list[str]


class CodeActEvent(Record):
    """Which fields it has depends on its `type`."""

    step: int
    type: str
    text: str | None
    language: str | None
    code: str | None
    id: str | None
    name: str | None
    arguments: Any
    result: Any
    error: str | None
    execution: ExecResult | None
    feedback: str | None
    output: str | None


# END GENERATED


class Stream(_StreamFields):
    """What was kept of stdout or stderr. `bytes` and `sha256` cover the whole of it."""

    @property
    def data(self) -> builtins.bytes | None:
        """With `exact_bytes`: the whole stream. Raises `TooLargeError` if its middle was dropped."""
        if self.dropped_bytes and "base64" in self.raw:
            raise TooLargeError(
                f"{self.dropped_bytes} of the stream's {self.bytes} bytes were dropped: raise `capture`, "
                "use `on_output`, or take `head_data` and `tail_data`"
            )
        return self.head_data

    @property
    def head_data(self) -> builtins.bytes | None:
        """With `exact_bytes`: the whole stream, or its head if bytes were dropped."""
        return _decoded(self.raw.get("base64"))

    @property
    def tail_data(self) -> builtins.bytes | None:
        """With `exact_bytes`: the tail, if bytes were dropped."""
        return _decoded(self.raw.get("tail_base64"))

    def __str__(self) -> str:
        return self.text


class CodeOutput(_CodeOutputFields):
    """Something that `code` showed: a "text", a "table", an "image" or a "document"."""

    @property
    def data(self) -> builtins.bytes | None:
        """Its content of `media_type`, if that is small. A large one is its `artifact`."""
        return _decoded(self.raw.get("base64"))


class ChangedFile(_ChangedFileFields):
    """One path of a change set. A `path` that is not plain UTF-8 text is quoted as git quotes it."""

    @property
    def exact_path(self) -> builtins.bytes:
        """The path's own bytes, never quoted."""
        return _decoded(self.raw.get("path_base64")) or self.path.encode()


class ExecResult(_ExecResultFields):
    """A command that was accepted, however it ended. Expect statuses that are not yet in the docs."""

    @property
    def ok(self) -> bool:
        """Whether it exited with 0."""
        return self.status == "exited" and self.exit_code == 0

    def check(self) -> ExecResult:
        """Raises `CommandError` unless `ok`, and else returns this result."""
        if not self.ok:
            raise CommandError(self)
        return self


def _decoded(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)
