// What a client and a lasting sandbox share: running commands, and their artifacts and change sets.
import { PinfoldError } from "./errors.js";
import type { CallOptions, ChangeOptions, CodeActOptions, Command, ExecOptions, Model, Output, RangeOptions } from "./options.js";
import type * as wire from "./protocol.js";
import { Execution } from "./running.js";
import { CHUNK_BYTES, chunksOf, fromBase64, guard, type Session, toBase64 } from "./session.js";

/** A command and its options; or the options alone, with `code`, `command` or `argv` among them. */
export type ExecArguments = [command: Command, options?: ExecOptions] | [options: ExecOptions];
export type ChangeSet = string | { id: string };

const idOf = (thing: string | { id: string }) => (typeof thing === "string" ? thing : thing.id);

export function optionsIn([first, options = {}]: ExecArguments): ExecOptions {
  if (typeof first !== "string" && !Array.isArray(first)) return first as ExecOptions;
  if (options.command != null || options.argv) throw new PinfoldError("INVALID_REQUEST", "give only one of command, argv and code");
  return typeof first === "string" ? { ...options, command: first } : { ...options, argv: first };
}

export async function gather(chunks: AsyncIterable<Uint8Array>): Promise<Uint8Array> {
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  const whole = new Uint8Array(all.reduce((sum, chunk) => sum + chunk.length, 0));
  all.reduce((at, chunk) => (whole.set(chunk, at), at + chunk.length), 0);
  return whole;
}

export abstract class Commands {
  /** @internal */
  protected constructor(
    /** @internal */
    protected readonly session: Session,
    /** What each command's parameters have besides its own. @internal */
    protected readonly scope: CallOptions & { sandbox?: string },
  ) {}

  /** Runs a command and waits. One that was accepted gives a result, however it ended. A refusal is thrown. */
  async exec(...given: ExecArguments): Promise<wire.ExecResult> {
    if (optionsIn(given).stdin_open) throw new PinfoldError("INVALID_REQUEST", "stdin_open needs start, not exec: nobody could write to it");
    return (await this.start(...given)).wait();
  }

  /** Starts what `exec` would, but does not wait. */
  async start(...given: ExecArguments): Promise<Execution> {
    const { stdin, ...options } = optionsIn(given);
    guard(stdin);
    if (stdin !== undefined && options.stdin_open) throw new PinfoldError("INVALID_REQUEST", "give only one of stdin and stdin_open");
    const isSmall = (typeof stdin === "string" || stdin instanceof Uint8Array) && stdin.length <= CHUNK_BYTES;
    const input = stdin === undefined ? {} : isSmall ? { stdin_base64: toBase64(await gather(chunksOf(stdin))) } : { stdin_open: true };
    const started = await this.session.start("exec", { ...this.scope, ...options, ...input });
    const execution = new Execution(started);
    if (stdin !== undefined && !isSmall) {
      execution
        .writeStdin(stdin)
        .then((isReading) => (isReading ? execution.closeStdin() : undefined))
        // A part of the input must not pass for the whole. The call itself reports a lost connection.
        .catch((error: unknown) => started.link.isLost || started.link.abandon(started.call, error));
    }
    return execution;
  }

  /** Yields the output as it comes, and last `{result}`. Leaving the loop ends the command. */
  async *stream(...given: ExecArguments): AsyncGenerator<(Output & { result?: never }) | { result: wire.ExecResult }> {
    type Offer = { output: Output; taken: () => void };
    let offer: (offer: Offer | undefined) => void;
    const nextOffer = () => new Promise<Offer | undefined>((resolve) => (offer = resolve));
    let next = nextOffer();
    let hasEnded = false;
    const options = optionsIn(given);
    const leaving = new AbortController();
    const leave = () => leaving.abort(options.signal?.reason);
    options.signal?.throwIfAborted();
    options.signal?.addEventListener("abort", leave, { once: true });
    const onOutput = (output: Output) => new Promise<void>((taken) => offer({ output, taken }));
    const result = this.exec({ ...options, onOutput, signal: leaving.signal });
    const ended = result.catch(() => {}).then(() => ((hasEnded = true), offer(undefined)));
    try {
      for (let piece; !hasEnded && (piece = await next); piece.taken()) {
        next = nextOffer();
        yield piece.output;
      }
      yield { result: await result };
    } finally {
      options.signal?.removeEventListener("abort", leave);
      leave();
      await ended;
    }
  }

  /** Has `model` solve a task by writing code. */
  codeact(task: string, model: Model, options: CodeActOptions = {}): Promise<wire.CodeActResult> {
    return this.session.call("codeact.run", { ...this.scope, ...options, task, model });
  }

  /** Reads a long body, a saved stream, a large output or a published file. */
  readArtifact(artifact: string | { id: string }, options: RangeOptions = {}): Promise<Uint8Array> {
    return gather(this.chunks("artifact.read", { ...options, artifact: idOf(artifact) }));
  }

  /** @internal */
  protected async *chunks(method: "artifact.read" | "file.read", params: RangeOptions & Record<string, unknown>): AsyncGenerator<Uint8Array> {
    let { offset = 0, max_bytes: left = Infinity } = params;
    do {
      const { base64, eof } = await this.session.call(method, { ...params, offset, max_bytes: Math.min(left, CHUNK_BYTES) });
      const chunk = fromBase64(base64);
      if (chunk.length > 0) yield chunk;
      offset += chunk.length;
      left = eof ? 0 : left - chunk.length;
    } while (left > 0);
  }

  /** Lists all the files of a change set, such as a result's `changes`. */
  async listChanges(changes: ChangeSet, options: CallOptions = {}): Promise<wire.ChangedFile[]> {
    return (await this.#pages("changes.list", changes, options)).flatMap((page) => page.files);
  }

  /** Returns the whole unified diff. */
  async diffChanges(changes: ChangeSet, options: ChangeOptions = {}): Promise<string> {
    return (await this.#pages("changes.diff", changes, options)).map((page) => page.text).join("");
  }

  /** Writes a change set to the host. After a CONFLICT, nothing has been written. */
  applyChanges(changes: ChangeSet, options: ChangeOptions = {}): Promise<wire.ChangeSetInfo> {
    return this.#onChanges("changes.apply", changes, options);
  }

  /** Puts back what a change set replaced. After a CONFLICT, nothing has been written. */
  undoChanges(changes: ChangeSet, options: ChangeOptions = {}): Promise<wire.ChangeSetInfo> {
    return this.#onChanges("changes.undo", changes, options);
  }

  /** Drops what is still staged of a change set. */
  discardChanges(changes: ChangeSet, options: CallOptions = {}): Promise<wire.ChangeSetInfo> {
    return this.#onChanges("changes.discard", changes, options);
  }

  #onChanges<Method extends keyof wire.Methods>(method: Method, changes: ChangeSet, options: object) {
    return this.session.call(method, { ...this.scope, sandbox: undefined, ...options, changes: idOf(changes) });
  }

  async #pages<Method extends "changes.list" | "changes.diff">(method: Method, changes: ChangeSet, options: object) {
    const pages = [await this.#onChanges(method, changes, options)];
    for (let last; (last = pages.at(-1)) && !last.eof; ) {
      pages.push(await this.#onChanges(method, changes, { ...options, offset: last.next_offset }));
    }
    return pages;
  }
}
