// How a call is made: its options become parameters and handlers, and a signal can end it.
import { EventEmitter } from "node:events";
import { realpath } from "node:fs/promises";
import { resolve } from "node:path";

import { Dialler } from "./dial.js";
import { PinfoldError } from "./errors.js";
import { type Call, type Handlers, Link } from "./link.js";
import type { ApprovalOptions, CallOptions, ClientOptions, Content, Model, Output, Tool } from "./options.js";
import type * as wire from "./protocol.js";

export const CHUNK_BYTES = 512 << 10;
const MAKE_A_SANDBOX = new Set(["exec", "sandbox.create", "codeact.run"]);
const shownWarnings = new Set<string>();

/** All that any call may be given. Whatever else is there is the protocol's. */
interface Given extends CallOptions {
  onOutput?: ((output: Output) => unknown) | undefined;
  onEvent?: ((event: wire.CodeactEventParams) => unknown) | undefined;
  model?: Model | undefined;
  tools?: readonly Tool[] | undefined;
}

export const toBase64 = (bytes: Uint8Array) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString("base64");
export const fromBase64 = (text: string | null | undefined) => new Uint8Array(Buffer.from(text ?? "", "base64"));

/** A stream that fails before it is read would end the program. Reading it reports that failure. */
export function guard(content: Content | undefined): void {
  if (content instanceof EventEmitter) content.on("error", () => {});
}

export async function* chunksOf(content: Content): AsyncGenerator<Uint8Array> {
  for await (const piece of typeof content === "string" || content instanceof Uint8Array ? [content] : content) {
    const bytes = typeof piece === "string" ? new TextEncoder().encode(piece) : piece;
    if (!(bytes instanceof Uint8Array)) throw new PinfoldError("INVALID_REQUEST", "content must be text or a Uint8Array");
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) yield bytes.subarray(at, at + CHUNK_BYTES);
  }
}

export function outputOf(stream: wire.Stream, piece: Pick<wire.ExecOutputParams, "text" | "base64">): Output {
  const data = piece.text == null ? fromBase64(piece.base64) : new TextEncoder().encode(piece.text);
  return { stream, text: piece.text ?? new TextDecoder("utf-8", { ignoreBOM: true }).decode(data), data };
}

function absolute(path: string): string {
  // It would become the current folder, and share that by a slip.
  if (path === "") throw new PinfoldError("INVALID_REQUEST", "a path is empty");
  return resolve(path);
}

/** The daemon knows the homes of accounts, and cannot know that $HOME names another. */
async function sharedHome(folders: string[]): Promise<string | undefined> {
  const real = (path: string) => realpath(path).catch(() => path);
  const home = folders.length > 0 && process.env["HOME"] && (await real(process.env["HOME"]));
  const isAbove = (folder: string) => `${home}/`.startsWith(folder.replace(/\/?$/, "/"));
  return home && (await Promise.all(folders.map(real))).some(isAbove) ? home : undefined;
}

/** A call that has been sent. */
export interface Started {
  link: Link;
  call: Call;
  result: Promise<any>;
}

/** Keeps a client linked to its daemon: at first use, and again after a loss. */
export class Session {
  readonly #dialler: Dialler;
  readonly #approvals: ApprovalOptions;
  #link: Promise<Link> | undefined;
  #isClosed = false;

  constructor(options: ClientOptions) {
    const { onApproval, onApprovalPending, socket, private: isPrivate, programDir, stateDir, ...unknown } = options;
    for (const name in unknown) throw new TypeError(`a client takes no ${name}`);
    this.#dialler = new Dialler({ socket, private: isPrivate, programDir, stateDir });
    this.#approvals = { onApproval, onApprovalPending };
  }

  /** Calls that are made one after another get it in that order. */
  link(): Promise<Link> {
    if (this.#isClosed) return Promise.reject(new PinfoldError("COMMAND_UNAVAILABLE", "the client was closed"));
    const dial = async () => {
      const dialled = await this.#dialler.dial();
      const link = new Link(dialled);
      // Nothing else goes to a private daemon until it has answered, so that if it never does, nothing has run.
      if (dialled.ending) await link.start("server.info", {}).result;
      return link;
    };
    return (this.#link = this.#link ? this.#link.then((link) => (link.isLost ? dial() : link), dial) : dial());
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await (await this.#link?.catch(() => undefined))?.close();
  }

  async call<Method extends keyof wire.Methods>(method: Method, given: object = {}): Promise<wire.Methods[Method]["result"]> {
    return (await this.start(method, given)).result;
  }

  /** `only` is for a call that means nothing on another connection. */
  async start(method: string, given: object, only?: Link): Promise<Started> {
    const { signal, onApproval, onApprovalPending, onOutput, onEvent, model, tools, ...rest } = given as Given;
    const params: Record<string, unknown> = MAKE_A_SANDBOX.has(method) ? await this.#withPaths(rest) : rest;
    const approve = onApproval ?? this.#approvals.onApproval;
    const handlers: Handlers = {
      "approval.request": async (question) => ({ decision: (await approve?.(question)) === true ? "approve" : "reject" }),
      "approval.pending": (pending) => (onApprovalPending ?? this.#approvals.onApprovalPending)?.(pending),
      "exec.output": (piece: wire.ExecOutputParams) => onOutput?.(outputOf(piece.stream, piece)),
      "codeact.event": (event) => onEvent?.(event),
      "model.complete": async ({ messages }, ended) => ({ text: await model?.(messages, { signal: ended }) }),
      "tool.call": (asked: wire.ToolCallParams, ended) =>
        tools?.find(({ name }) => name === asked.name)?.call(asked.arguments, { signal: ended }),
    };
    if (onOutput) params["live_output"] = true;
    if (tools) params["tools"] = tools.map(({ name, description, input_schema }) => ({ name, description, input_schema }));
    const link = only ?? (await this.link());
    signal?.throwIfAborted();
    const call = link.start(method, params, handlers);
    return { link, call, result: this.#outcome(link, call, signal, params["detach"] === true) };
  }

  async #outcome(link: Link, call: Call, signal: AbortSignal | undefined, isDetached: boolean): Promise<unknown> {
    const abandon = () => link.abandon(call, signal?.reason);
    signal?.addEventListener("abort", abandon, { once: true });
    const { signal: abandoned } = call.abandoned;
    try {
      const result = await call.result;
      // Nobody else will learn the id of what an abandoned call has made.
      if (abandoned.aborted && isDetached) await link.start("cancel", { execution: result.id }).result;
      if (abandoned.aborted && ["sandbox.create", "sandbox.borrow"].includes(call.method)) {
        await link.start("sandbox.close", { sandbox: result.sandbox }).result;
      }
      for (const warning of (MAKE_A_SANDBOX.has(call.method) && result.warnings) || []) {
        if (!shownWarnings.has(warning)) process.emitWarning(warning, "PinfoldLimitWarning");
        shownWarnings.add(warning);
      }
      abandoned.throwIfAborted();
      return result;
    } catch (error) {
      throw abandoned.aborted ? abandoned.reason : error;
    } finally {
      signal?.removeEventListener("abort", abandon);
    }
  }

  async #withPaths(given: object): Promise<Record<string, unknown>> {
    const request = given as Omit<wire.SandboxRequest, "caller_tools"> & { caller_tools?: unknown };
    const workspace = request.workspace == null ? undefined : absolute(request.workspace);
    const [read_only_paths, writable_paths] = [request.read_only_paths?.map(absolute), request.writable_paths?.map(absolute)];
    const shared = [workspace ?? [], read_only_paths ?? [], writable_paths ?? []].flat();
    return {
      ...request,
      workspace,
      read_only_paths,
      writable_paths,
      home: request.home == null ? await sharedHome(shared) : absolute(request.home),
      caller_tools: request.caller_tools === true ? await this.#dialler.findCallerTools(workspace) : request.caller_tools || undefined,
    };
  }
}
