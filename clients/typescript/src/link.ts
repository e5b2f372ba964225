// One connection to a daemon: JSON-RPC with many calls in flight, in both directions.
import type { Socket } from "node:net";

import type { Dialled } from "./dial.js";
import { PinfoldError } from "./errors.js";
import { parse, stringify } from "./json.js";
import type { ErrorReply } from "./protocol.js";

const MAX_LINE_BYTES = 16 << 20;
const MAX_BACKLOG_CHARS = 8 << 20;
const MAX_ERROR_CHARS = 16 << 10;
const NO_SUCH_METHOD = -32601;
const FAILED = -32000;

interface Message {
  id?: number | string | null;
  method?: string;
  params?: { request?: number };
  result?: unknown;
  error?: ErrorReply;
}

/** By the daemon's method. What one returns answers a question. `signal` is aborted when the call has ended. */
export type Handlers = Record<string, (params: any, signal: AbortSignal) => unknown>;

/** These run side by side, and what they throw goes to the daemon. Any other's failure ends its call. */
const SIDE_BY_SIDE = new Set(["tool.call", "model.complete"]);

/** Gives up waiting, and gives nothing, once the signal is aborted. */
function unlessAborted(work: unknown, signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const giveUp = () => resolve(undefined);
    if (signal.aborted) giveUp();
    signal.addEventListener("abort", giveUp, { once: true });
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", giveUp));
  });
}

export class Call {
  readonly result: Promise<any>;
  readonly ended = new AbortController();
  /** Its reason is what the caller is told. */
  readonly abandoned = new AbortController();
  settle!: (outcome: Promise<unknown>) => void;
  /** Callbacks run in order, and the result comes after the last. */
  callbacks: Promise<void> = Promise.resolve();
  backlog = 0;
  /** A call with a later id than this may be one that its callback is waiting for. */
  lastIdAtCallback = Infinity;

  constructor(
    readonly id: number,
    readonly method: string,
    readonly handlers: Handlers,
  ) {
    this.result = new Promise((resolve) => (this.settle = resolve));
  }
}

export class Link {
  readonly #socket: Socket;
  readonly #calls = new Map<number, Call>();
  readonly #ended: Promise<void>;
  #lastId = 0;
  #unread: string[] = [];
  #loss: PinfoldError | undefined;
  /** An error with no id is about the whole connection, on which nothing is then run. */
  #refusal: PinfoldError | undefined;
  isLost = false;

  constructor({ socket, ending }: Dialled) {
    this.#socket = socket.setEncoding("utf8").unref();
    socket.on("error", () => socket.destroy()).on("data", (text: string) => this.#onText(text));
    const closed = socket.closed ? Promise.resolve() : new Promise((resolve) => socket.once("close", resolve));
    this.#ended = closed.then(async () => {
      this.isLost = true;
      const said = await ending?.();
      this.#failAll(said === undefined ? "the connection to the daemon was closed" : `the private daemon ended: ${said}`);
    });
  }

  start(method: string, params: object, handlers: Handlers = {}): Call {
    const call = new Call(++this.#lastId, method, handlers);
    if (this.isLost) throw this.#refusal ?? this.#loss ?? new PinfoldError("COMMAND_UNAVAILABLE", "the connection to the daemon was closed");
    this.#send({ id: call.id, method, params });
    this.#calls.set(call.id, call);
    this.#pace();
    return call;
  }

  cancel(call: Call): void {
    if (this.#calls.has(call.id)) this.#send({ method: "cancel", params: { request: call.id } });
  }

  /** Cancels a call whose outcome nobody wants, and runs no more of its callbacks. */
  abandon(call: Call, cause: unknown): void {
    call.abandoned.abort(cause);
    call.ended.abort(cause);
    this.cancel(call);
    this.#pace();
  }

  /** Cancels what is running, and waits for a private daemon to end. */
  async close(): Promise<void> {
    this.#loss ??= new PinfoldError("COMMAND_UNAVAILABLE", "the client was closed");
    this.#socket.destroy();
    await this.#ended;
  }

  #send(message: object): void {
    const line = `${stringify({ jsonrpc: "2.0", ...message })}\n`;
    if (Buffer.byteLength(line) > MAX_LINE_BYTES) throw new PinfoldError("TOO_LARGE", "the message is larger than a line's 16 MiB");
    if (!this.#socket.destroyed) this.#socket.write(line);
  }

  /** The connection keeps the program running only while a call is in flight, and is read only if that is safe. */
  #pace(): void {
    if (this.#socket.destroyed) return;
    const calls = [...this.#calls.values()];
    const newest = calls.at(-1)?.id ?? 0;
    const isBehind = (call: Call) => call.backlog > MAX_BACKLOG_CHARS && !call.abandoned.signal.aborted && newest <= call.lastIdAtCallback;
    if (calls.some(isBehind)) this.#socket.pause();
    else this.#socket.resume();
    if (calls.length > 0) this.#socket.ref();
    else this.#socket.unref();
  }

  #onText(text: string): void {
    const [first = "", ...rest] = text.split("\n");
    this.#unread.push(first);
    for (const next of rest) {
      const line = this.#unread.join("");
      this.#unread = [next];
      try {
        this.#onMessage(parse(line) as Message, line.length);
      } catch (error) {
        this.#loss = new PinfoldError("INTERNAL_ERROR", `the daemon's message could not be read: ${error}`);
        this.#socket.destroy();
        return;
      }
    }
    this.#pace();
  }

  #onMessage(message: Message, size: number): void {
    const { id, method, error } = message;
    const call = this.#calls.get(method ? (message.params?.request ?? 0) : Number(id));
    if (!method) {
      if (call) this.#finish(call, error && PinfoldError.from(error), message.result);
      else if (error && id == null) this.#refusal = PinfoldError.from(error);
      return;
    }
    const handler = call?.handlers[method];
    if (!call || !handler) {
      if (id !== undefined) this.#send({ id, error: { code: NO_SUCH_METHOD, message: "unknown method" } });
    } else if (SIDE_BY_SIDE.has(method)) {
      void this.#answer(id, async () => handler(message.params, call.ended.signal));
    } else {
      call.backlog += size;
      call.callbacks = call.callbacks.then(() => this.#callBack(call, message, size));
    }
  }

  async #answer(id: Message["id"], work: () => Promise<unknown>): Promise<void> {
    try {
      this.#send({ id, result: (await work()) ?? null });
    } catch (error) {
      const cause = Buffer.from(String(error).slice(0, MAX_ERROR_CHARS)).toString();
      this.#send({ id, error: { code: FAILED, message: cause } });
    }
  }

  async #callBack(call: Call, { id, method = "", params }: Message, size: number): Promise<void> {
    const { signal } = call.ended;
    try {
      call.lastIdAtCallback = this.#lastId;
      if (call.abandoned.signal.aborted) return;
      const working = call.handlers[method]?.(params, signal);
      // Nobody waits for the answer to a question that has expired, but output is taken to its end.
      const result = await unlessAborted(working, id === undefined ? call.abandoned.signal : signal);
      if (id !== undefined && !signal.aborted) this.#send({ id, result });
    } catch (error) {
      this.abandon(call, error);
    } finally {
      call.backlog -= size;
      this.#pace();
    }
  }

  #finish(call: Call, error: PinfoldError | undefined, result?: unknown): void {
    this.#calls.delete(call.id);
    call.ended.abort();
    call.settle(call.callbacks.then(() => (error ? Promise.reject(error) : result)));
  }

  #failAll(cause: string): void {
    const loss = (this.#loss ??= new PinfoldError("COMMAND_UNAVAILABLE", cause));
    for (const call of [...this.#calls.values()]) {
      const mayHaveRun = call.method === "exec" || call.method === "codeact.run";
      const unknown = new PinfoldError("COMMAND_OUTCOME_UNKNOWN", `${loss.message}; the command may or may not have run`);
      this.#finish(call, this.#refusal ?? (mayHaveRun ? unknown : loss));
    }
  }
}
