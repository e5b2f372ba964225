import { realpath } from "node:fs/promises";

import { Commands, type ExecArguments } from "./commands.js";
import type { ApprovalOptions, CallOptions, ClientOptions, SandboxOptions } from "./options.js";
import type * as wire from "./protocol.js";
import { Detached } from "./running.js";
import { Sandbox, type Snapshot, snapshotId } from "./sandbox.js";
import { Session } from "./session.js";

/** These hand over a socket, which Node cannot receive. The `pinfold` command does their work. */
type NeedsSocket = "folder.read" | "folder.write" | "image.import" | "image.export" | "port.open";

/** A connection to a daemon, made at its first use. Each command gets a fresh sandbox. */
export class Client extends Commands implements AsyncDisposable {
  constructor(options: ClientOptions = {}) {
    super(new Session(options), {});
  }

  /** Calls a method of the protocol as it is. */
  call<Method extends Exclude<keyof wire.Methods, NeedsSocket>>(
    method: Method,
    params: Omit<wire.Methods[Method]["params"], "stream">,
    { signal, onApproval, onApprovalPending }: CallOptions = {},
  ): Promise<wire.Methods[Method]["result"]> {
    return this.session.call(method, { ...params, signal, onApproval, onApprovalPending });
  }

  /** Unless `close_on_disconnect` is false, it ends with this program, even if that is killed. */
  createSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
    return Sandbox.create(this.session, options);
  }

  /** Refers to a sandbox or a handle that exists. A wrong id shows at its first use. */
  sandbox(id: string, options: ApprovalOptions = {}): Sandbox {
    return new Sandbox(this.session, id, options);
  }

  /** Refers to a command that this user has detached. */
  detached(id: string): Detached {
    return new Detached(this.session, id);
  }

  info(): Promise<wire.ServerInfo> {
    return this.session.call("server.info");
  }

  status(): Promise<wire.ServerStatus> {
    return this.session.call("server.status");
  }

  async listSandboxes(): Promise<wire.SandboxInfo[]> {
    return (await this.session.call("sandbox.list")).sandboxes;
  }

  /** Lists this user's change sets, newest first. */
  async listChangeSets(options: wire.ChangesSetsParams = {}): Promise<wire.ChangeSetInfo[]> {
    const workspace = options.workspace && (await realpath(options.workspace));
    return (await this.session.call("changes.sets", { ...options, workspace })).sets;
  }

  /** Lists this user's snapshots, oldest first. */
  async listSnapshots(): Promise<wire.SnapshotInfo[]> {
    return (await this.session.call("snapshot.list")).snapshots;
  }

  /** Its forks keep their files. */
  async deleteSnapshot(snapshot: Snapshot): Promise<void> {
    await this.session.call("snapshot.delete", { snapshot: snapshotId(snapshot) });
  }

  /** Lists other callers' questions that this user may answer. */
  async listApprovals(): Promise<wire.Approval[]> {
    return (await this.session.call("approval.list")).approvals;
  }

  /** The log keeps `reason`. A profile can insist on one. */
  async answerApproval(approval: string, decision: "approve" | "reject", reason?: string): Promise<void> {
    await this.session.call("approval.answer", { approval, decision, reason });
  }

  /** Cancels this client's commands. A private daemon ends, and its sandboxes with it. */
  close(): Promise<void> {
    return this.session.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

// Every call that names no client uses this, so that a program has one private daemon at most.
let shared: Client | undefined;

/** Runs a command in a fresh sandbox. One that was accepted gives a result, however it ended. */
export function run(...given: ExecArguments): Promise<wire.ExecResult> {
  return (shared ??= new Client()).exec(...given);
}

/** This is `Client.createSandbox`, with the client that `run` uses. */
export function createSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
  return (shared ??= new Client()).createSandbox(options);
}
