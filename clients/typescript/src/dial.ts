// Connects to a daemon. `pinfold connect` finds one, or becomes a private one.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { createConnection, type Socket } from "node:net";
import { resolve } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";

import { PinfoldError } from "./errors.js";
import type { DaemonOptions } from "./options.js";
import type { CallerTools } from "./protocol.js";

const KEPT_STDERR_CHARS = 8192;

export interface Dialled {
  socket: Socket;
  /** For a private daemon: what it wrote, once it has ended. */
  ending?: () => Promise<string>;
}

const unavailable = (cause: string) => new PinfoldError("COMMAND_UNAVAILABLE", cause);

/** It keeps to its first choice, so that a daemon which restarts is not swapped for one with no policy. */
export class Dialler {
  #socket: string | undefined;
  #private: boolean | undefined;
  readonly #program: string;
  readonly #stateDir: string | undefined;

  constructor(options: DaemonOptions) {
    if (options.socket && options.private) throw new PinfoldError("INVALID_REQUEST", "give only one of socket and private");
    const folder = options.programDir ?? process.env["PINFOLD_PROGRAM_DIR"];
    this.#program = folder ? resolve(folder, "pinfold") : "pinfold";
    this.#socket = options.socket && resolve(options.socket);
    this.#stateDir = options.stateDir && resolve(options.stateDir);
    this.#private = options.private;
  }

  async dial(): Promise<Dialled> {
    const named = this.#private ? undefined : (this.#socket ?? process.env["PINFOLD_SOCKET"]);
    const found = named || (await this.#askProgram());
    if (typeof found !== "string") {
      this.#private = true;
      return found;
    }
    const socket = createConnection(resolve(found));
    await once(socket, "connect").catch((error: Error) => {
      throw unavailable(`cannot connect to the daemon at ${found}: ${error.message}`);
    });
    this.#socket = resolve(found);
    return { socket };
  }

  async #askProgram(): Promise<string | Dialled> {
    const words = ["connect", "--fd=3"];
    if (this.#private !== undefined) words.push(this.#private ? "--private" : "--no-private");
    if (this.#stateDir) words.push(`--state-dir=${this.#stateDir}`);
    // Each pipe is a socket pair. It gets a session of its own, as Ctrl-C is this program's to handle.
    const child = spawn(this.#program, words, { stdio: ["ignore", "pipe", "pipe", "pipe"], detached: true });
    await once(child, "spawn").catch((error: Error) => {
      throw unavailable(`cannot run ${this.#program}: ${error.message}. Install Pinfold, or set PINFOLD_PROGRAM_DIR`);
    });
    const [, stdout, stderr, socket] = child.stdio as unknown as [null, Socket, Socket, Socket];
    let said = "";
    stderr.setEncoding("utf8").on("data", (more: string) => (said = (said + more).slice(-KEPT_STDERR_CHARS)));
    const ended = Promise.all([once(child, "exit"), once(stderr, "close")]);
    const ending = async () => {
      child.ref();
      if (!stderr.destroyed) stderr.ref();
      await ended;
      return said.trim().replace(/^pinfold: /, "") || `it wrote nothing, and its status is ${child.exitCode}`;
    };
    socket.on("error", () => socket.destroy());
    const answer = (await text(stdout)).replace(/\n$/, "");
    if (answer === "private") {
      child.unref();
      if (!stderr.destroyed) stderr.unref();
      return { socket, ending };
    }
    socket.destroy();
    const cause = await ending();
    if (!answer) throw unavailable(cause);
    return answer;
  }

  /** The program looks for them, so that every client finds the same ones. */
  async findCallerTools(workspace: string | undefined): Promise<CallerTools> {
    const place = workspace ? ["--workspace", workspace] : ["--no-workspace"];
    const { stdout } = await promisify(execFile)(this.#program, ["tools", "--json", ...place]).catch((error: Error) => {
      throw unavailable(`cannot look for the caller's tools: ${error.message}`);
    });
    return JSON.parse(stdout) as CallerTools;
  }
}
