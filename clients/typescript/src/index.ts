// The public names. Once released, none may change.
/// <reference lib="esnext.disposable" preserve="true" />

export { Client, createSandbox, run } from "./client.js";
export type { ChangeSet, ExecArguments } from "./commands.js";
export { check, CommandError, PinfoldError } from "./errors.js";
export type * from "./options.js";
export type * as protocol from "./protocol.js";
export type { Approval, Artifact, CodeOutput, ErrorCode, ExecResult, Json, SandboxInfo, SnapshotInfo } from "./protocol.js";
export { Detached, Execution } from "./running.js";
export { Sandbox, type Snapshot } from "./sandbox.js";
