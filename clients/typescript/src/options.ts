// What calls take. The protocol's own fields keep their names, and the daemon refuses an unknown one by name.
import type * as wire from "./protocol.js";

export interface DaemonOptions {
  /** Else $PINFOLD_SOCKET, else the user's daemon or the system's, else a private one that ends with the client. */
  socket?: string | undefined;
  /** True always starts a private daemon, and false never does. */
  private?: boolean | undefined;
  /** Where Pinfold's programs are. Else $PINFOLD_PROGRAM_DIR, else `pinfold` is looked for on PATH. */
  programDir?: string | undefined;
  /** For a private daemon. */
  stateDir?: string | undefined;
}

export interface ApprovalOptions {
  /** Only true approves. With no callback, whatever the policy wants confirmed is rejected. */
  onApproval?: ((question: wire.Approval) => boolean | Promise<boolean>) | undefined;
  /** Says that the question has gone to the profile's approvers. */
  onApprovalPending?: ((pending: wire.ApprovalPendingParams) => unknown) | undefined;
}

export interface CallOptions extends ApprovalOptions {
  /** Aborting ends the command, undoes what the call has made, and then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export type ClientOptions = DaemonOptions & ApprovalOptions;

/** A function that stays in this program, and that code in the sandbox can call. */
export interface Tool extends wire.Tool {
  /** It gets the arguments as one object, which fits `input_schema`. What it throws is raised in the code. */
  call(this: void, args: any, context: { signal: AbortSignal }): unknown;
}

export interface Output {
  stream: wire.Stream;
  /** Whole characters, except with `exact_bytes`, where one may be cut in two. */
  text: string;
  /** With `exact_bytes`, as the command wrote them. */
  data: Uint8Array;
}

export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;
/** Shell text, or a program and its arguments. */
export type Command = string | readonly string[];

interface Sharing {
  /** True finds this program's toolchains, git identity and umask. */
  caller_tools?: boolean | wire.CallerTools | undefined;
}

export interface ExecOptions
  extends Omit<wire.ExecRequest, "sandbox" | "tools" | "stdin" | "caller_tools">,
    Sharing,
    CallOptions {
  stdin?: Content | undefined;
  tools?: readonly Tool[] | undefined;
  /** While a promise that it returns is pending, the output waits. */
  onOutput?: ((output: Output) => unknown) | undefined;
}

export interface SandboxOptions extends Omit<wire.SandboxRequest, "caller_tools">, Sharing, CallOptions {}

export interface CodeActOptions
  extends Omit<wire.CodeActRequest, "task" | "sandbox" | "tools" | "caller_tools">,
    Sharing,
    CallOptions {
  tools?: readonly Tool[] | undefined;
  onEvent?: ((event: wire.CodeactEventParams) => unknown) | undefined;
}

export type Model = (messages: wire.Message[], context: { signal: AbortSignal }) => string | Promise<string>;

export interface FileOptions extends CallOptions {
  user?: string | undefined;
}

export interface RangeOptions extends CallOptions {
  offset?: number | undefined;
  max_bytes?: number | undefined;
}

export interface ChangeOptions extends CallOptions {
  /** Only these files, and what is in these folders. */
  paths?: readonly string[] | undefined;
}
