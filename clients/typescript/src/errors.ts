import type { ErrorCode, ErrorReply, ExecResult } from "./protocol.js";

/** A refusal, or a failure of Pinfold itself. A command that ran and failed is a result, and not one of these. */
export class PinfoldError extends Error {
  override readonly name: string = "PinfoldError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    /** The cause of a failed file transfer, such as "ENOENT". */
    readonly osError?: string,
  ) {
    super(message);
  }

  static from(reply: ErrorReply): PinfoldError {
    return new PinfoldError(reply.data.error_code, reply.message, reply.data.os_error ?? undefined);
  }
}

/** Thrown only by `check`. */
export class CommandError extends PinfoldError {
  override readonly name = "CommandError";

  constructor(readonly result: ExecResult) {
    super(result.error_code ?? "COMMAND_FAILED", result.body, result.os_error ?? undefined);
  }
}

/** Returns the result of a command that exited with 0, and throws for any other. */
export function check(result: ExecResult): ExecResult {
  if (result.error_code !== null) throw new CommandError(result);
  return result;
}
