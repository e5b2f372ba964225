"""There is one exception for each of the protocol's error codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._records import ExecResult


class Error(Exception):
    """A refusal, or a failure of Pinfold itself. A code newer than this package is a plain `Error`."""

    error_code: str | None = None
    os_error: str | None = None
    """The cause of a failed file transfer, such as "ENOENT"."""
    errno: int | None = None

    def __init__(self, message: str, data: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.data = data or {}
        self.error_code = self.data.get("error_code", self.error_code)
        self.os_error = self.data.get("os_error")
        self.errno = self.data.get("errno")


class InvalidRequestError(Error):
    """A parameter is unknown, of the wrong type or out of range."""

    error_code = "INVALID_REQUEST"


class PolicyDeniedError(Error):
    """The policy does not allow it, or the caller may not open the path."""

    error_code = "POLICY_DENIED"


class UserRejectedError(Error):
    """Approval was refused, expired, or could not be asked for."""

    error_code = "USER_REJECTED"


class PathOutsideWorkspaceError(Error):
    """A path that must lie in the workspace does not."""

    error_code = "PATH_OUTSIDE_WORKSPACE"


class CommandUnavailableError(Error):
    """There is no daemon, or this host or back end cannot do what was asked."""

    error_code = "COMMAND_UNAVAILABLE"


class NotFoundError(Error):
    """No such workspace, folder, user, sandbox, file or artifact."""

    error_code = "NOT_FOUND"


class BusyError(Error):
    """A queue or a table is full."""

    error_code = "BUSY"


class TooLargeError(Error):
    """A bound on size was passed."""

    error_code = "TOO_LARGE"


class ConflictError(Error):
    """A host file that a change set touches has changed since. Nothing was written."""

    error_code = "CONFLICT"


class CommandOutcomeUnknownError(Error):
    """The command may or may not have run. It is never retried."""

    error_code = "COMMAND_OUTCOME_UNKNOWN"


class InternalError(Error):
    """A bug in Pinfold, in the daemon or in this package. Neither the request nor the host is at fault."""

    error_code = "INTERNAL_ERROR"


_BY_CODE = {kind.error_code: kind for kind in Error.__subclasses__()}


class CommandError(Error):
    """Raised only by `ExecResult.check`, for a command that ran and did not succeed."""

    def __init__(self, result: ExecResult) -> None:
        super().__init__(result.body, {"error_code": result.error_code, "os_error": result.os_error})
        self.result = result

    def __reduce__(self) -> tuple[type[CommandError], tuple[ExecResult]]:
        return type(self), (self.result,)


# Tracebacks and pickles then have the public name.
for _kind in (Error, *Error.__subclasses__()):
    _kind.__module__ = "pinfold"


class LimitWarning(RuntimeWarning):
    """This host cannot enforce a default limit, so commands run without it."""


def read_error(error: dict[str, Any]) -> Error:
    data = error.get("data") or {}
    return _BY_CODE.get(data.get("error_code"), Error)(error["message"], data)
