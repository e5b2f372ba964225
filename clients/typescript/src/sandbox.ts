import { randomUUID } from "node:crypto";

import { Commands, type ExecArguments, gather, optionsIn } from "./commands.js";
import { PinfoldError } from "./errors.js";
import type { ApprovalOptions, CallOptions, Content, FileOptions, RangeOptions, SandboxOptions } from "./options.js";
import type * as wire from "./protocol.js";
import { Detached } from "./running.js";
import { chunksOf, guard, type Session, toBase64 } from "./session.js";

export type Snapshot = string | { snapshot: string };
export const snapshotId = (snapshot: Snapshot) => (typeof snapshot === "string" ? snapshot : snapshot.snapshot);

/** A sandbox whose files and services last from one command to the next. The end of an `await using` closes it. */
export class Sandbox extends Commands implements AsyncDisposable {
  /** @internal */
  constructor(
    session: Session,
    readonly id: string,
    { onApproval, onApprovalPending }: ApprovalOptions,
  ) {
    super(session, { sandbox: id, onApproval, onApprovalPending });
  }

  /** @internal */
  static async create(session: Session, options: SandboxOptions): Promise<Sandbox> {
    const close_on_disconnect = options.close_on_disconnect ?? true;
    return new Sandbox(session, (await session.call("sandbox.create", { ...options, close_on_disconnect })).sandbox, options);
  }

  #call<Method extends keyof wire.Methods>(method: Method, params: object = {}) {
    return this.session.call(method, { ...this.scope, ...params });
  }

  /** Returns its state and limits as they are now. A borrowed handle has none. */
  async info(): Promise<wire.SandboxInfo> {
    const found = (await this.session.call("sandbox.list")).sandboxes.find(({ sandbox }) => sandbox === this.id);
    if (!found) throw new PinfoldError("NOT_FOUND", `no sandbox ${this.id}: it is closed, or is a borrowed handle`);
    return found;
  }

  /** Starts what `exec` would, and returns once it is running. */
  async detach(...given: ExecArguments): Promise<Detached> {
    const { stdin, ...options } = optionsIn(given);
    const input = stdin === undefined ? {} : { stdin_base64: toBase64(await gather(chunksOf(stdin))) };
    return new Detached(this.session, (await this.#call("exec", { ...options, ...input, detach: true })).id);
  }

  /** A relative path starts at the sandbox's `cwd`. A failure has `osError`. */
  readFile(path: string, options: FileOptions & RangeOptions = {}): Promise<Uint8Array> {
    return gather(this.readChunks(path, options));
  }

  async readText(path: string, options: FileOptions = {}): Promise<string> {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(await this.readFile(path, options));
  }

  /** Reads a file of any size, in little memory. */
  readChunks(path: string, options: FileOptions & RangeOptions = {}): AsyncGenerator<Uint8Array> {
    return this.chunks("file.read", { ...this.scope, ...options, path });
  }

  /** Writes all or nothing, and makes missing parents. Returns the change set, if that makes one. */
  async writeFile(path: string, content: Content, options: FileOptions & { append?: boolean; mode?: number } = {}): Promise<wire.Changes | null> {
    const upload = { path, upload: randomUUID(), user: options.user };
    guard(content);
    const link = await this.session.link();
    const write = async (params: object): Promise<wire.FileWriteResult> =>
      (await this.session.start("file.write", { ...this.scope, ...upload, ...params }, link)).result;
    let offset = 0;
    const send = (chunk: Uint8Array, more: boolean) => {
      const place = options.append ? {} : { offset };
      offset += chunk.length;
      return write({ ...options, ...place, more, base64: toBase64(chunk) });
    };
    // Each chunk waits for the next, as the daemon must be told which is the last.
    let held: Uint8Array | undefined;
    try {
      for await (const chunk of chunksOf(content)) {
        if (held) await send(held, true);
        held = Uint8Array.from(chunk); // Its source may use that memory again.
      }
      return (await send(held ?? new Uint8Array(), false)).changes ?? null;
    } catch (error) {
      if (offset > 0) await write({ abort: true }).catch(() => {});
      throw error;
    }
  }

  /** Copies a file of the workspace to the daemon's store, where it outlasts the sandbox. */
  publishArtifact(path: string, options: FileOptions & { name?: string; media_type?: string } = {}): Promise<wire.Artifact> {
    return this.#call("artifact.publish", { ...options, path });
  }

  /** Gives it "none" or an allow-list, and closes the connections that are no longer allowed. */
  setNetwork(network: "none" | { allow: readonly string[] }, options: CallOptions = {}): Promise<wire.SandboxInfo> {
    return this.#call("sandbox.network", { ...options, network });
  }

  /** Returns a narrower handle, for a child agent. Closing it leaves this sandbox open. */
  async borrow(options: wire.BorrowRequest & CallOptions = {}): Promise<Sandbox> {
    return new Sandbox(this.session, (await this.#call("sandbox.borrow", options)).sandbox, this.scope);
  }

  /** Lists the change sets that came from this sandbox, newest first. */
  async listChangeSets(options: { max_sets?: number } & CallOptions = {}): Promise<wire.ChangeSetInfo[]> {
    return (await this.#call("changes.sets", options)).sets;
  }

  /** Keeps its files as they are now, for `restore` and `fork`, until the snapshot is deleted. */
  snapshot(): Promise<wire.SnapshotInfo> {
    return this.#call("sandbox.snapshot");
  }

  /** Kills every process, and gives it the snapshot's files in place of its own. */
  restore(snapshot: Snapshot): Promise<wire.SandboxInfo> {
    return this.#call("sandbox.restore", { snapshot: snapshotId(snapshot) });
  }

  /** Returns a new sandbox with the files that this one has now. What is left out is as this one has it. */
  async fork(options: Omit<SandboxOptions, "snapshot"> = {}): Promise<Sandbox> {
    const { snapshot } = await this.snapshot();
    const { onApproval, onApprovalPending } = this.scope;
    try {
      return await Sandbox.create(this.session, { onApproval, onApprovalPending, ...options, snapshot });
    } finally {
      // Throwing here would hide the first cause, or lose the fork's id.
      await this.session.call("snapshot.delete", { snapshot }).catch(() => {});
    }
  }

  /** Adds its files as a new image. */
  saveImage(name: string, options: { shared?: boolean } & CallOptions = {}): Promise<wire.ImageInfo> {
    return this.#call("image.save", { ...options, name });
  }

  /** Kills every process, and keeps the files. The next command restarts it. */
  stop(options: { generation?: number } = {}): Promise<wire.SandboxInfo> {
    return this.#call("sandbox.stop", options);
  }

  /** Kills every process, and removes all but a host workspace, change sets, snapshots and artifacts. */
  async close(): Promise<void> {
    await this.#call("sandbox.close");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
