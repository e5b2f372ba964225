"""The keyword arguments of each call, for type checkers.

They are sent as they are, and the daemon refuses an unknown one by name. So a new parameter needs only
its line here. None counts as left out.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import IO, Any, TypedDict, Union

from ._records import Approval, CodeActEvent, Output
from ._tools import Tool

StrPath = Union[str, os.PathLike[str]]
Command = Union[str, Sequence[StrPath], None]
Content = Union[str, bytes, bytearray, memoryview, IO[bytes]]
Model = Callable[[list[dict[str, str]]], Union[str, Awaitable[str]]]


class Limits(TypedDict, total=False):
    cpus: float | None
    memory_bytes: int | None
    pids: int | None
    scratch_bytes: int | None
    file_bytes: int | None


class AllowList(TypedDict):
    allow: Sequence[str]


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


class ApprovalOptions(TypedDict, total=False):
    on_approval: Callable[[Approval], bool | Awaitable[bool]] | None
    on_approval_pending: Callable[[Approval], object] | None


class ClientOptions(ApprovalOptions, total=False):
    socket: StrPath | None
    private: bool | None
    program_dir: StrPath | None
    state_dir: StrPath | None


class _PlaceOptions(ApprovalOptions, total=False):
    backend: str | None
    profile: str | None
    image: str | None
    workspace: StrPath | None
    read_only_paths: Sequence[StrPath] | None
    network: str | AllowList | None
    limits: Limits | None
    permit: Sequence[str] | None
    home: StrPath | None
    labels: Mapping[str, str] | None


class SandboxOptions(_PlaceOptions, total=False):
    shell: StrPath | None
    command_timeout_seconds: float | None
    idle_timeout_seconds: float | None
    close_on_disconnect: bool | None


class BorrowOptions(TypedDict, total=False):
    cwd: StrPath | None
    writes: str | None
    command_timeout_seconds: float | None


class _RunOptions(_PlaceOptions, total=False):
    user: str | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    deadline_unix: float | None
    capture: Capture | None
    body_limits: BodyLimits | None


class _ToolOptions(TypedDict, total=False):
    tools: Sequence[Tool | Callable[..., Any]] | None
    max_tool_calls: int | None
    context: str | None


class DetachOptions(_RunOptions, total=False):
    shell: StrPath | None
    argv: Sequence[StrPath] | None
    code: str | None
    language: str | None
    interpreter: StrPath | None
    stdin: Content | None
    stdin_open: bool | None
    timeout_seconds: float | None
    merge_streams: bool | None
    exact_bytes: bool | None
    tty: bool | None
    tty_size: TtySize | None


class ExecOptions(DetachOptions, _ToolOptions, total=False):
    reset_context: bool | None
    on_output: Callable[[Output], object] | None


class FollowOptions(TypedDict, total=False):
    stream: str | None
    offset: int | None
    max_bytes: int | None
    exact_bytes: bool | None
    plain_text: bool | None


class ReadOptions(FollowOptions, total=False):
    wait_seconds: float | None


class CodeActOptions(_RunOptions, _ToolOptions, total=False):
    react: bool | None
    max_steps: int | None
    command_timeout_seconds: float | None
    instructions: str | None
    system_prompt: str | None
    interpreters: Mapping[str, StrPath] | None
    on_event: Callable[[CodeActEvent], object] | None
