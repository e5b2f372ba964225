// Commands that are running, on this connection or detached from it.
import type { CallOptions, Content, Output } from "./options.js";
import type * as wire from "./protocol.js";
import { chunksOf, outputOf, type Session, type Started, toBase64 } from "./session.js";

// A read cannot wait without end, so `follow` asks again.
const FOLLOW_SECONDS = 3600;

/** What can be done to a command, detached or not. */
export abstract class Controls {
  protected abstract control(method: keyof wire.Methods, params: object): Promise<any>;

  /** Needs `stdin_open`. Returns once its pipe has taken the data; false if it has stopped reading. */
  async writeStdin(data: Content): Promise<boolean> {
    for await (const chunk of chunksOf(data)) {
      if (!(await this.control("exec.stdin", { base64: toBase64(chunk) })).written) return false;
    }
    return true;
  }

  async closeStdin(): Promise<void> {
    await this.control("exec.stdin", { eof: true });
  }

  /** Sends "INT" or 2 to its process group. Returns false if it is not running. */
  async signal(signal: string | number): Promise<boolean> {
    return (await this.control("exec.signal", { signal })).sent;
  }

  /** Needs `tty`. */
  async resize(rows: number, columns: number): Promise<void> {
    await this.control("exec.resize", { rows, columns });
  }
}

/** A command from `start`. The end of an `await using` cancels it if it is still running. */
export class Execution extends Controls implements AsyncDisposable {
  readonly #started: Started;

  /** @internal */
  constructor(started: Started) {
    super();
    this.#started = started;
    started.result.catch(() => {}); // It is for `wait` to report.
  }

  protected async control(method: keyof wire.Methods, params: object): Promise<any> {
    const { link, call } = this.#started;
    return link.start(method, { request: call.id, ...params }).result;
  }

  /** A refusal is thrown here. */
  wait(): Promise<wire.ExecResult> {
    return this.#started.result;
  }

  /** Asks for the command to be ended. `wait` then gives its output so far. */
  cancel(): void {
    this.#started.link.cancel(this.#started.call);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.cancel();
    await this.wait().catch(() => {});
  }
}

/** A command that outlives this connection. Giving up a wait or a read leaves it running. */
export class Detached extends Controls {
  readonly #session: Session;

  /** @internal */
  constructor(
    session: Session,
    readonly id: string,
  ) {
    super();
    this.#session = session;
  }

  protected control(method: keyof wire.Methods, params: object): Promise<any> {
    return this.#session.call(method, { ...params, execution: this.id });
  }

  /** Returns what a stream has from `offset` on. An `offset` past the one asked for means that bytes are gone. */
  async read(options: Omit<wire.ExecReadParams, "execution"> & CallOptions = {}): Promise<Output & Omit<wire.ExecReadResult, "text" | "base64">> {
    const { text, base64, ...place }: wire.ExecReadResult = await this.control("exec.read", options);
    return { ...outputOf(options.stream ?? "stdout", { text, base64 }), ...place };
  }

  /** Yields each piece of a stream as it comes, until the command has ended. */
  async *follow(options: Omit<wire.ExecReadParams, "execution" | "wait_seconds"> & CallOptions = {}) {
    for (let { offset } = options, eof = false; !eof; ) {
      const piece = await this.read({ ...options, offset, wait_seconds: FOLLOW_SECONDS });
      if (piece.next_offset > piece.offset) yield piece;
      ({ next_offset: offset, eof } = piece);
    }
  }

  async wait(options: CallOptions = {}): Promise<wire.ExecResult> {
    return (await this.control("exec.wait", options)).result;
  }

  /** Asks for the command to be ended. `wait` then gives its output so far. */
  async cancel(): Promise<void> {
    await this.control("cancel", {});
  }
}
