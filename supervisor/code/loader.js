// Runs a caller's JavaScript inside the sandbox, as the main CommonJS module. channel.hpp has the messages.
((ahead, preload) => {
  "use strict";
  // A tool or a variable may take any of these names.
  const { Array, Buffer, Error, JSON, Number, Object, Promise, Reflect, String, process } = globalThis;
  const Module = require("module");
  const EventEmitter = require("events");
  const { setTimeout } = require("timers");
  const util = require("util");
  const vm = require("vm");
  const OWN_FILE = "<pinfold>";
  const MAX_DEPTH = 50;
  const LENGTH_DIGITS = 8;
  const MAX_TEXT_CHARS = 10_000;
  const MAX_CONTENT_BYTES = 32 << 20;
  const PIECE_BYTES = 3 << 17;

  require("fs").closeSync(3);
  process.execArgv = [];
  const channel = new (require("net").Socket)({ fd: 4 }).setEncoding("utf8");
  const waiting = new Map();
  // Or what has not fitted into a pipe would be lost at process.exit().
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
  // By how many columns each piece of code's first line was moved.
  const shifts = new Map();
  const monotonic = process.hrtime.bigint;
  let lastId = 0;
  let job = null;

  class ToolError extends Error {
    constructor(tool, cause) {
      super(`${tool}: ${cause}`);
      this.tool = tool;
    }
  }
  ToolError.prototype.name = "ToolError";

  // JSON.stringify would make {} of a Set, and null of NaN.
  function refuseInexact(_key, value) {
    if (util.types.isMap(value) || util.types.isSet(value) || util.types.isPromise(value) || (typeof value === "number" && !Number.isFinite(value))) {
      throw new Error(`it has no ${typeof value === "number" ? value : value.constructor.name}`);
    }
    return value;
  }

  // An integer that a number would round becomes a BigInt. Only Node 21 shows a reviver its source, so it goes by way of a marked string.
  function parseExactly(text) {
    if (!/\d{16}/.test(text)) return JSON.parse(text);
    const mark = `${Math.random()}:`;
    let inString = false;
    const marked = text.replace(/\\.|"|-?\d[\d.eE+-]*/g, (token) => {
      if (token === '"') inString = !inString;
      return !inString && /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token;
    });
    return JSON.parse(marked, (_key, value) => (typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value));
  }

  function send(message, then) {
    channel.write(`${JSON.stringify(message, refuseInexact)}\n`, then);
  }

  // The process ends by itself when only the channel is left, unless something is due on that.
  function holdChannel() {
    if (waiting.size > 0 || !job) channel.ref();
    else channel.unref();
  }

  async function callTool(name, ...parts) {
    const id = ++lastId;
    try {
      const given = parts.map((part) => (typeof part === "string" ? JSON.parse(part) : (part ?? {})));
      if (given.some((part) => typeof part !== "object" || Array.isArray(part))) throw new Error("this is no object");
      send({ id, tool: name, arguments: Object.assign({}, ...given) });
    } catch (error) {
      throw new ToolError(name, `its arguments must be an object that JSON can hold: ${error.message}`);
    }
    // Made now, while the stack still has the caller's line.
    const place = {};
    Error.captureStackTrace(place);
    const reply = await new Promise((resolve) => {
      waiting.set(id, resolve);
      holdChannel();
    });
    if (!("error" in reply)) return reply.result;
    const error = new ToolError(name, reply.error);
    error.stack = place.stack.replace(/^.*/, () => String(error));
    throw error;
  }

  const wellFormed = (text) => Buffer.from(text).toString();

  // What JSON can carry unchanged stays as it is, and the rest becomes text.
  function exact(value, depth = 0) {
    if (depth > MAX_DEPTH) throw new RangeError();
    if (typeof value?.toJSON === "function") value = value.toJSON();
    if (value === undefined || value === null) return null;
    if (typeof value === "boolean" || Number.isFinite(value)) return value;
    if (typeof value !== "object") return wellFormed(String(value));
    if (Array.isArray(value)) return Array.from(value, (item) => exact(item, depth + 1));
    if (Object.prototype.toString.call(value) !== "[object Object]") return textOf(value);
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [wellFormed(key), exact(item, depth + 1)]));
  }

  const textOf = (value) => wellFormed(util.inspect(value, { depth: 8, maxArrayLength: null, maxStringLength: null }));

  // Node carries this parser for its own REPL, and has no public one.
  let acorn = null;
  function parse(source) {
    if (!acorn) {
      const text = process.binding("natives")["internal/deps/acorn/acorn/dist/acorn"];
      if (!text) throw new Error("this Node has no parser for imports, contexts and trailing expressions");
      vm.compileFunction(text, ["exports", "module"])((acorn = {}), {});
    }
    return acorn.parse(source, {
      ecmaVersion: "latest",
      allowAwaitOutsideFunction: true,
      allowImportExportEverywhere: true,
      allowReturnOutsideFunction: true,
    });
  }

  function namesIn(pattern) {
    if (!pattern) return [];
    if (pattern.type === "Identifier") return [pattern.name];
    const parts = pattern.properties ?? pattern.elements ?? [pattern.value ?? pattern.left ?? pattern.argument];
    return parts.flatMap(namesIn);
  }

  // Returns the source, with every line in its place, and what must run before it.
  function rewrite({ code, context, trailing, notebook }) {
    trailing ||= notebook !== undefined;
    if (!context && !trailing && !/^\s*import\b/m.test(code)) return [code, ""];
    const { body } = parse(code);
    const textAt = (node) => code.slice(node.start, node.end);
    const edits = [];
    let prologue = "";
    const lasts = (name) => (prologue += `__job.declare("${name}");`);
    for (const node of body) {
      if (node.type === "ImportDeclaration") {
        const loaded = `await import(${textAt(node.source)})`;
        const bindings = node.specifiers.map(({ type, local, imported }) => {
          if (context) lasts(local.name);
          const member = type === "ImportNamespaceSpecifier" ? "" : `[${JSON.stringify(imported?.name ?? imported?.value ?? "default")}]`;
          return `${context ? "" : "const "}${local.name} = (${loaded})${member};`;
        });
        edits.push([node.start, node.end, (bindings.join("") || `${loaded};`) + textAt(node).replace(/[^\n]/g, "")]);
      } else if (context && node.type === "VariableDeclaration") {
        // Declarations become assignments to globals.
        node.declarations.flatMap(({ id }) => namesIn(id)).forEach(lasts);
        edits.push([node.start, node.start + node.kind.length, ";(".padEnd(node.kind.length)]);
        for (const { init, end } of node.declarations) if (!init && node.kind !== "var") edits.push([end, end, "=undefined"]);
        edits.push([node.declarations.at(-1).end, node.declarations.at(-1).end, ");"]);
      } else if (context && node.type === "ClassDeclaration") {
        lasts(node.id.name);
        edits.push([node.start, node.start, `;${node.id.name} = `], [node.end, node.end, ";"]);
      } else if (context && node.type === "FunctionDeclaration") {
        // Under another name, so that all code calls the global, which a later call may replace.
        const { name } = node.id;
        lasts(name);
        edits.push([node.id.end, node.id.end, "$lasting"]);
        prologue += `${name} = __job.rename(${name}$lasting, "${name}");`;
      } else if ((trailing || context) && node === body.at(-1) && node.type === "ExpressionStatement") {
        const end = code[node.end - 1] === ";" ? node.end - 1 : node.end;
        edits.push([node.start, node.start, ";__job.last = await ("], [end, end, ")"]);
      }
    }
    return [edits.reduceRight((text, [start, end, put]) => text.slice(0, start) + put + text.slice(end), code), prologue];
  }

  function compile(file) {
    // For V8's own message, which quotes the line.
    const check = (text) => new vm.Script(`(async () => {\n${text}\n})`, { filename: file, lineOffset: -1 });
    let source, prologue;
    try {
      [source, prologue] = rewrite(job);
      try {
        check(source);
      } catch (error) {
        // Past the end, V8 is quoting our closing brace.
        if (error.stack.startsWith(`${file}:${source.split("\n").length + 1}\n`)) parse(source);
        throw error;
      }
    } catch (error) {
      if (error.loc) error.stack = `${error}\n    at ${file}:${error.loc.line}:${error.loc.column + 1}`;
      throw error;
    }
    const main = Object.assign(new Module("."), { filename: file, paths: Module._nodeModulePaths(process.cwd()) });
    process.mainModule = main;
    const strict = /^\s*(["'])use strict\1/.test(source) ? '"use strict";' : "";
    // On the code's first line, so that the numbers of the others stay true.
    const start = `return async (__job) => {${strict}__job.named = () => __codeact_result;${prologue}`;
    shifts.set(file.slice(file.lastIndexOf("/")), start.length);
    return main._compile(`${start}${source}\n}`, file);
  }

  // Prints the stack, less our own frames, and returns the fields.
  function report(error) {
    const isError = util.types.isNativeError(error);
    const stack = isError ? String(error.stack) : `Uncaught ${textOf(error)}`;
    const lines = stack.split("\n").filter((line) => !/^\s+at /.test(line) || !(line.includes(OWN_FILE) || /node:|\[eval\]|<anonymous>\)?$/.test(line)));
    const text = lines.join("\n").replace(/(\/\[code[ \d]*\]):1:(\d+)/g, (whole, name, column) => {
      const shift = shifts.get(name) ?? 0;
      return column > shift ? `${name}:1:${column - shift}` : whole;
    });
    const at = job ? text.indexOf(`${job.file}:`) : -1;
    const line = at < 0 ? null : parseInt(text.slice(at + job.file.length + 1), 10) || null;
    const quoted = line && at > 0 ? `${job.file}:${line}\n${job.code.split(/\r?\n/)[line - 1] ?? ""}\n\n` : "";
    const cause = isError && error.cause !== undefined ? `Caused by: ${error.cause}\n` : "";
    process.stderr.write(`${quoted}${text}\n${cause}`);
    const message = isError ? String(error.message) : typeof error === "string" ? error : textOf(error);
    return { type: isError ? String(error.name) : typeof error, message: wellFormed(message.slice(0, 4000)), line };
  }

  // A timer or a stream is no answer.
  const isAnswer = (value) => !(value instanceof EventEmitter) && typeof value?.hasRef !== "function";

  // Sends the last expression as an output. A long one is cut, with the whole as its content.
  function show({ last, notebook }) {
    if (notebook === undefined || last === undefined || !isAnswer(last)) return;
    let text;
    try {
      text = textOf(last);
    } catch (error) {
      text = wellFormed(`<a value that could not be shown: ${error?.message}>`);
    }
    const output = { type: "text", trailing: true, text };
    if (text.length <= MAX_TEXT_CHARS) return send({ output });
    const whole = Buffer.from(text);
    const marker = `\n[... ${text.length} characters in all ...]`;
    output.text = wellFormed(text.slice(0, MAX_TEXT_CHARS - marker.length)) + marker;
    if (whole.length > MAX_CONTENT_BYTES) return send({ output });
    send({ output: { ...output, media_type: "text/plain", bytes: whole.length } });
    for (let at = 0; at < whole.length; at += PIECE_BYTES) send({ output_data: whole.toString("base64", at, at + PIECE_BYTES) });
  }

  function resultOf({ returned, named, last, trailing }) {
    let value = returned;
    try {
      value ??= named();
    } catch {
      // It was never set.
    }
    if (trailing && isAnswer(last)) value ??= last;
    try {
      return exact(value);
    } catch {
      return textOf(value);
    }
  }

  function finish({ result = null, exception }, then) {
    if (!job || job.finished) return then?.();
    job.finished = true;
    const stays = job.context && !then;
    if (!exception) show(job);
    send({ result });
    send({ done: { exception, stays, at: Number(monotonic()) / 1e9 } }, then);
    if (stays) job = null;
    holdChannel();
  }

  // Only an error of the code's own flow leaves a context standing.
  function fail(error, fatal) {
    const exception = report(error);
    finish({ exception }, fatal || !job.context ? () => process.exit(1) : undefined);
  }

  // Until no tool call or file operation is under way. Timers and servers may be meant to stay.
  async function quiet() {
    const busy = () => waiting.size > 0 || process.getActiveResourcesInfo().some((name) => /^(FSReq|CloseReq|FileHandle)/.test(name));
    do await new Promise((resolve) => setTimeout(resolve, busy() ? 2 : 0));
    while (busy());
  }

  // Some of Node's own globals, such as crypto, ignore an assignment.
  function define(name, value) {
    Reflect.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }

  async function run(message) {
    const count = ++run.count;
    const own = (job = message);
    job.file = `${process.cwd()}/${count === 1 ? "[code]" : `[code ${count}]`}`;
    job.code = job.code.replace(/^\uFEFF/, "").replace(/^#!/, "//");
    const stubs = job.tools.map((name) => [name, (parts) => callTool(name, parts)]);
    for (const [name, value] of [...stubs, ["callTool", callTool], ["ToolError", ToolError], ["__codeact_result"]]) {
      if (name !== "globalThis") define(name, value);
    }
    job.declare = (name) => define(name, globalThis[name]);
    job.rename = (made, value) => Object.defineProperty(made, "name", { value });
    holdChannel();
    try {
      own.returned = await compile(job.file)(job);
      own.settled = true;
      // Outside a context, the process waits for timers and callbacks too, which may still set __codeact_result.
      if (own.context) await quiet();
      if (own.context && job === own) finish({ result: resultOf(own) });
    } catch (error) {
      fail(error, false);
    }
  }
  run.count = 0;

  process.on("uncaughtException", (error) => process.listenerCount("uncaughtException") === 1 && fail(error, true));
  process.on("beforeExit", () => {
    if (job.settled) finish({ result: resultOf(job) });
    else fail(new Error("the code awaits a promise that nothing can settle"), false);
  });
  process.on("exit", () => {
    channel._handle?.setBlocking?.(true);
    if (job) finish({ result: resultOf(job) }, () => {});
  });

  // For a process that was started ahead: the request's folder and variables.
  function takeSettings({ folder, env }) {
    const before = process.cwd();
    try {
      // Entering it anew gets onto whatever has been mounted there since.
      process.chdir(folder || before);
    } catch {
      process.chdir("/workspace");
    }
    const late = env.filter(([name, value]) => firstVariables.get(name) !== value);
    const stale =
      late.some(([name]) => asked.all || asked.names.has(name)) ||
      (asked.folder && process.cwd() !== before) ||
      preloaded.some(([file, version]) => versionOf(file) !== version);
    if (stale) for (const [file] of preloaded) delete Module._cache[file];
    if (env.length === 0) return;
    // In the order of a cold start, where the request's come first.
    const whole = new Map([...env, ...(stale ? firstVariables : Object.entries(process.env)), ...late]);
    for (const name of Object.keys(process.env)) delete process.env[name];
    for (const [name, value] of whole) process.env[name] = value;
  }

  let unread = "";
  channel.on("data", (text) => {
    const lines = text.split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop();
    if (ahead && lines.length > 0) {
      ahead = false;
      takeSettings(JSON.parse(lines.shift().slice(LENGTH_DIGITS)));
    }
    for (const message of lines.map(parseExactly)) {
      if (message.id === 0) {
        run(message);
      } else {
        waiting.get(message.id)?.(message);
        waiting.delete(message.id);
        holdChannel();
      }
    }
  });
  channel.on("close", () => process.exit(1));

  // What the preloaded modules ask of their surroundings. If the request's differ in that, they are loaded again.
  const asked = { names: new Set(), all: false, folder: false };
  const { env: variables, cwd } = process;
  const firstVariables = new Map(ahead ? Object.entries(variables) : []);
  const noting = (act) => (target, name, value) => (asked.names.add(name), act(target, name, value));
  const watchedCwd = () => ((asked.folder = true), cwd());
  if (preload.length > 0) {
    process.cwd = watchedCwd;
    process.env = new Proxy(variables, {
      get: noting((target, name) => target[name]),
      set: noting(Reflect.set),
      has: noting(Reflect.has),
      deleteProperty: noting(Reflect.deleteProperty),
      getOwnPropertyDescriptor: noting(Reflect.getOwnPropertyDescriptor),
      ownKeys: (target) => ((asked.all = true), Reflect.ownKeys(target)),
    });
  }
  // From the root, so that nothing in the workspace runs ahead. Node caches by file, so nothing there is hidden.
  for (const name of preload) {
    try {
      Module.createRequire("/")(name);
    } catch {
      // The code gets the error if it asks for this module.
    }
  }
  process.env = variables;
  if (process.cwd === watchedCwd) process.cwd = cwd;
  // If a module is upgraded while this waits, they are all loaded again.
  const versionOf = (file) => require("fs").statSync(file, { throwIfNoEntry: false })?.ctimeMs;
  const preloaded = Object.keys(Module._cache).map((file) => [file, versionOf(file)]);
});
