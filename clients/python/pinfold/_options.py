"""The keyword arguments of each call, for type checkers.

They are sent as they are, and the daemon refuses an unknown one by name. None counts as left out.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import IO, Any, TypedDict, Union

from ._records import (
    Approval,
    Changes,
    ChangeSetInfo,
    CodeActEvent,
    ImageInfo,
    ImageProgress,
    Output,
    SnapshotInfo,
)
from ._tools import Tool

StrPath = Union[str, os.PathLike[str]]
Command = Union[str, Sequence[StrPath], None]
Content = Union[str, bytes, bytearray, memoryview, IO[bytes]]
Image = Union[ImageInfo, str]
ChangeSet = Union[Changes, ChangeSetInfo, str]
Model = Callable[[list[dict[str, str]]], Union[str, Awaitable[str]]]


class AllowList(TypedDict):
    allow: Sequence[str]


class ApprovalOptions(TypedDict, total=False):
    on_approval: Callable[[Approval], bool | Awaitable[bool]] | None
    on_approval_pending: Callable[[Approval], object] | None


class ClientOptions(ApprovalOptions, total=False):
    socket: StrPath | None
    private: bool | None
    program_dir: StrPath | None
    state_dir: StrPath | None


class AddImageOptions(TypedDict, total=False):
    shared: bool | None
    profile: str | None
    progress: Callable[[ImageProgress], object] | bool | None


class _ExecCallbacks(ApprovalOptions, total=False):
    on_output: Callable[[Output], object] | None


class _CodeActCallbacks(ApprovalOptions, total=False):
    on_event: Callable[[CodeActEvent], object] | None


# BEGIN GENERATED options: edit protocol/protocol.toml, and run protocol/generate.py.
class Limits(TypedDict, total=False):
    cpus: float | None
    memory_bytes: int | None
    pids: int | None
    scratch_bytes: int | None
    file_bytes: int | None
    disk_bytes: int | None


class TtySize(TypedDict):
    rows: int
    columns: int


class Capture(TypedDict, total=False):
    head_bytes: int | None
    tail_bytes: int | None
    save_bytes: int | None


class BodyLimits(TypedDict, total=False):
    max_chars: int | None
    preview_chars: int | None


class SandboxOptions(ApprovalOptions, total=False):
    backend: str | None
    profile: str | None
    image: ImageInfo | str | None
    workspace: StrPath | None
    read_only_paths: Sequence[StrPath] | None
    network: str | AllowList | None
    limits: Limits | None
    command_timeout_seconds: float | None
    idle_timeout_seconds: float | None
    labels: Mapping[str, str] | None
    close_on_disconnect: bool | None
    shell: StrPath | None
    permit: Sequence[str] | None
    home: StrPath | None
    writable_paths: Sequence[StrPath] | None
    caller_tools: bool | Mapping[str, Any] | None
    env: Mapping[str, str] | None
    cwd: StrPath | None
    user: str | None
    workspace_mode: str | None
    snapshot: SnapshotInfo | str | None
    second_home: StrPath | None


class BorrowOptions(TypedDict, total=False):
    cwd: StrPath | None
    writes: str | None
    command_timeout_seconds: float | None


class DetachOptions(ApprovalOptions, total=False):
    argv: Sequence[StrPath] | None
    code: str | None
    language: str | None
    interpreter: StrPath | None
    backend: str | None
    profile: str | None
    image: ImageInfo | str | None
    workspace: StrPath | None
    read_only_paths: Sequence[StrPath] | None
    network: str | AllowList | None
    limits: Limits | None
    user: str | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    stdin: Content | None
    stdin_open: bool | None
    tty: bool | None
    tty_size: TtySize | None
    timeout_seconds: float | None
    deadline_unix: float | None
    capture: Capture | None
    body_limits: BodyLimits | None
    merge_streams: bool | None
    exact_bytes: bool | None
    labels: Mapping[str, str] | None
    shell: StrPath | None
    permit: Sequence[str] | None
    home: StrPath | None
    writable_paths: Sequence[StrPath] | None
    caller_tools: bool | Mapping[str, Any] | None
    workspace_mode: str | None
    outputs: bool | None


class ExecOptions(_ExecCallbacks, total=False):
    argv: Sequence[StrPath] | None
    code: str | None
    language: str | None
    interpreter: StrPath | None
    tools: Sequence[Tool | Callable[..., Any]] | None
    max_tool_calls: int | None
    context: str | None
    reset_context: bool | None
    backend: str | None
    profile: str | None
    image: ImageInfo | str | None
    workspace: StrPath | None
    read_only_paths: Sequence[StrPath] | None
    network: str | AllowList | None
    limits: Limits | None
    user: str | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    stdin: Content | None
    stdin_open: bool | None
    tty: bool | None
    tty_size: TtySize | None
    timeout_seconds: float | None
    deadline_unix: float | None
    capture: Capture | None
    body_limits: BodyLimits | None
    merge_streams: bool | None
    exact_bytes: bool | None
    labels: Mapping[str, str] | None
    shell: StrPath | None
    permit: Sequence[str] | None
    home: StrPath | None
    writable_paths: Sequence[StrPath] | None
    caller_tools: bool | Mapping[str, Any] | None
    workspace_mode: str | None
    outputs: bool | None


class FollowOptions(TypedDict, total=False):
    stream: str | None
    offset: int | None
    max_bytes: int | None
    exact_bytes: bool | None
    plain_text: bool | None


class ReadOptions(TypedDict, total=False):
    stream: str | None
    offset: int | None
    max_bytes: int | None
    wait_seconds: float | None
    exact_bytes: bool | None
    plain_text: bool | None


class CodeActOptions(_CodeActCallbacks, total=False):
    tools: Sequence[Tool | Callable[..., Any]] | None
    react: bool | None
    max_steps: int | None
    command_timeout_seconds: float | None
    deadline_unix: float | None
    instructions: str | None
    system_prompt: str | None
    interpreters: Mapping[str, StrPath] | None
    max_tool_calls: int | None
    context: str | None
    backend: str | None
    profile: str | None
    image: ImageInfo | str | None
    workspace: StrPath | None
    read_only_paths: Sequence[StrPath] | None
    network: str | AllowList | None
    limits: Limits | None
    user: str | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    capture: Capture | None
    body_limits: BodyLimits | None
    labels: Mapping[str, str] | None
    permit: Sequence[str] | None
    home: StrPath | None
    writable_paths: Sequence[StrPath] | None
    caller_tools: bool | Mapping[str, Any] | None
    workspace_mode: str | None


# END GENERATED
