"""The public names. Once released, none may change."""

from ._blocking import Client, Detached, Execution, Sandbox
from ._client import AsyncClient
from ._detached import AsyncDetached
from ._errors import (
    BusyError,
    CommandError,
    CommandOutcomeUnknownError,
    CommandUnavailableError,
    Error,
    InvalidRequestError,
    LimitWarning,
    NotFoundError,
    PathOutsideWorkspaceError,
    PolicyDeniedError,
    TooLargeError,
    UserRejectedError,
)
from ._execution import AsyncExecution
from ._records import (
    Approval,
    Artifact,
    CodeActEvent,
    CodeActResult,
    CodeException,
    Context,
    Enforced,
    ExecResult,
    NetworkRefusal,
    Output,
    OutputChunk,
    SandboxInfo,
    ServerInfo,
    Stream,
    Usage,
)
from ._sandbox import AsyncSandbox
from ._shortcuts import codeact, codeact_async, run, run_async
from ._tools import Tool

__all__ = [
    "Approval",
    "Artifact",
    "AsyncClient",
    "AsyncDetached",
    "AsyncExecution",
    "AsyncSandbox",
    "BusyError",
    "Client",
    "CodeActEvent",
    "CodeActResult",
    "CodeException",
    "CommandError",
    "CommandOutcomeUnknownError",
    "CommandUnavailableError",
    "Context",
    "Detached",
    "Enforced",
    "Error",
    "ExecResult",
    "Execution",
    "InvalidRequestError",
    "LimitWarning",
    "NetworkRefusal",
    "NotFoundError",
    "Output",
    "OutputChunk",
    "PathOutsideWorkspaceError",
    "PolicyDeniedError",
    "Sandbox",
    "SandboxInfo",
    "ServerInfo",
    "Stream",
    "TooLargeError",
    "Tool",
    "Usage",
    "UserRejectedError",
    "codeact",
    "codeact_async",
    "run",
    "run_async",
]
