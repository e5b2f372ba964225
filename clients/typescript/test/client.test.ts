// Run by clients/python/tests/test_typescript.py, against the package as `npm pack` makes it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { createReadStream, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";

import { check, Client, CommandError, createSandbox, type Output, PinfoldError, run, type Sandbox } from "pinfold";

const refusal = (code: string, words = /./) => (error: unknown) =>
  error instanceof PinfoldError && error.code === code && words.test(error.message);
const hex = (bytes: Uint8Array) => Buffer.from(bytes).toString("hex");
const random = (size: number) => new Uint8Array(randomBytes(size));

test("a command gives a result however it ends, and a refusal is thrown", async () => {
  assert.equal((await run("echo é; exit 3")).stdout.text, "é\n");
  assert.equal((await run(["printf", "%s", "a b"], { env: { A: "b" } })).stdout.text, "a b");
  const late = await run("sleep 600", { timeout_seconds: 0.1 });
  assert.equal(late.status, "timed_out");
  assert.throws(() => check(late), CommandError);
  // @ts-expect-error The types catch it too.
  await assert.rejects(run("true", { timeout: 1 }), refusal("INVALID_REQUEST", /timeout/));
  await assert.rejects(run("true", { workspace: "" }), refusal("INVALID_REQUEST", /empty/));
  await assert.rejects(run("true", { timeout_seconds: NaN }), refusal("INVALID_REQUEST", /NaN/));
});

test("stdin is text, bytes or a stream of any size", async () => {
  const sizeOf = async (stdin: Parameters<Sandbox["writeFile"]>[1]) => (await run("wc -c", { stdin })).stdout.text;
  async function* pieces() {
    yield "é";
    yield random(3_000_000);
  }
  assert.deepEqual([await sizeOf(""), await sizeOf(random(20_000_000)), await sizeOf(pieces())], ["0\n", "20000000\n", "3000002\n"]);
  async function* broken() {
    yield "half";
    throw new RangeError("no more");
  }
  await assert.rejects(sizeOf(broken()), RangeError);
  await assert.rejects(new Client().exec("cat", { stdin: createReadStream("absent") }), { code: "ENOENT" });
});

test("await using closes a sandbox and cancels a command", async () => {
  await using client = new Client();
  {
    await using box = await client.createSandbox();
    await box.exec("echo kept >note");
    assert.equal(await box.readText("note"), "kept\n");
    {
      await using running = await box.start("cat; sleep 600", { stdin_open: true });
      assert.ok(await running.writeStdin("typed"));
    }
    assert.deepEqual((await client.status()).commands, []);
    assert.equal((await box.info()).state, "running");
  }
  assert.deepEqual(await client.listSandboxes(), []);
});

test("a signal ends the command, and undoes what a call has made", async () => {
  await using client = new Client();
  const stop = new AbortController();
  const running = client.exec("echo started; sleep 600", { signal: stop.signal, onOutput: () => stop.abort(new RangeError()) });
  await assert.rejects(running, RangeError);
  await assert.rejects(client.exec("true", { signal: stop.signal }), RangeError);
  for (let turns = 0; turns < 20; turns++) {
    const late = new AbortController();
    const making = client.createSandbox({ signal: late.signal });
    setImmediate(() => late.abort());
    await making.then((box) => box.close(), (error: Error) => assert.equal(error.name, "AbortError"));
  }
  const { commands, sandboxes } = await client.status();
  assert.deepEqual([commands, sandboxes], [[], []]);
});

test("output streams in order, waits for a slow reader, and lets that reader make calls", async () => {
  await using box = await createSandbox();
  let bytes = 0;
  for await (const piece of box.stream("head -c 40000000 /dev/zero; exit 2", { exact_bytes: true })) {
    if (piece.result) assert.deepEqual([piece.result.exit_code, bytes], [2, 40_000_000]);
    else if ((bytes += piece.data.length) === piece.data.length) await box.exec("sleep 1");
  }
  for await (const piece of box.stream("echo started; sleep 600")) {
    assert.ok(!piece.result && piece.text === "started\n");
    break;
  }
  assert.equal((await box.exec("pgrep -c sleep")).stdout.text, "0\n");
  const onOutput = (_output: Output) => Promise.reject(new RangeError());
  await assert.rejects(box.exec("echo hi; sleep 600", { onOutput }), RangeError);
});

test("a detached command is followed from another client", async () => {
  await using box = await createSandbox();
  const job = await box.detach("stty size; read line; echo got $line", { tty: true, tty_size: { rows: 5, columns: 40 }, stdin_open: true });
  await using other = new Client();
  await other.detached(job.id).writeStdin("it\n");
  let screen = "";
  for await (const piece of job.follow()) screen += piece.text;
  assert.match(screen, /5 40[^]*got it/);
  assert.equal((await job.wait()).exit_code, 0);
});

test("a file's bytes are exact, and a write that fails changes nothing", async () => {
  await using box = await createSandbox();
  for (const size of [0, 512 << 10, 3_000_001]) {
    const content = random(size);
    await box.writeFile("deep/data", content, { mode: 0o750 });
    assert.ok(hex(await box.readFile("deep/data")) === hex(content));
  }
  await box.writeFile("note", "\ufeffone");
  await box.writeFile("note", "é".repeat(400_000), { append: true });
  async function* broken() {
    yield random(2_000_000);
    throw new RangeError();
  }
  await assert.rejects(box.writeFile("note", broken()), RangeError);
  await assert.rejects(box.writeFile("note", new Float32Array(2) as never), refusal("INVALID_REQUEST"));
  assert.ok((await box.readText("note")) === `\ufeffone${"é".repeat(400_000)}`);
  assert.equal(hex(await box.readFile("note", { offset: 3, max_bytes: 2 })), "6f6e");
  assert.equal((await box.exec("stat -c %a deep/data; ls -A")).stdout.text, "750\ndeep\nnote\n");
  await assert.rejects(box.readFile("absent"), { osError: "ENOENT" });
  assert.equal((await box.readArtifact(await box.publishArtifact("deep/data"))).length, 3_000_001);
});

test("code calls tools, with exact numbers, and shows outputs", async () => {
  const tools = [
    { name: "next", call: async ({ n }: { n: bigint }) => n + 1n },
    { name: "nested", call: async () => (await run("echo inner")).stdout.text },
    { name: "fail", call: () => Promise.reject(new Error("on purpose")) },
  ];
  const code = "try: fail()\nexcept ToolError as error: return [next(n=2**60), nested(), str(error)]";
  assert.deepEqual((await run({ code, tools })).result, [2n ** 60n + 1n, "inner\n", "fail: Error: on purpose"]);
  assert.equal((await run({ code: "6 * 7", outputs: true })).outputs[0]?.text, "42");
  await using client = new Client();
  const answer = await client.codeact("Add.", () => '{"type": "code", "language": "python", "code": "return 1 + 1"}');
  assert.deepEqual([answer.status, answer.result], ["completed", 2]);
});

test("only true approves", async () => {
  const asked: unknown[] = [];
  const approved = await run("echo hi", { backend: "native", onApproval: async ({ command }) => asked.push(command) > 0 });
  assert.deepEqual([approved.stdout.text, asked], ["hi\n", ["echo hi"]]);
  for (const onApproval of [undefined, () => false, () => "yes" as unknown as boolean]) {
    await assert.rejects(run("true", { backend: "native", onApproval }), refusal("USER_REJECTED"));
  }
});

test("changes are reviewed, applied and undone", async () => {
  const workspace = mkdtempSync("project-");
  writeFileSync(`${workspace}/a`, "old\n");
  await using client = new Client();
  const { changes } = await client.exec("echo new >a", { workspace, workspace_mode: "staged", caller_tools: true });
  assert.ok(changes);
  assert.deepEqual((await client.listChanges(changes)).map(({ path, change }) => [path, change]), [["a", "modified"]]);
  assert.match(await client.diffChanges(changes), /-old\n\+new\n/);
  assert.equal((await client.listChangeSets({ workspace }))[0]?.id, changes.id);
  await client.applyChanges(changes);
  assert.equal(readFileSync(`${workspace}/a`, "utf8"), "new\n");
  await client.undoChanges(changes);
  assert.equal(readFileSync(`${workspace}/a`, "utf8"), "old\n");
});

test("snapshots are forked and restored", async () => {
  await using client = new Client();
  await using box = await client.createSandbox();
  await box.writeFile("note", "one");
  const snapshot = await box.snapshot();
  await box.writeFile("note", "two");
  await using fork = await box.fork();
  await box.restore(snapshot);
  assert.deepEqual([await box.readText("note"), await fork.readText("note")], ["one", "two"]);
  await client.deleteSnapshot(snapshot);
  assert.deepEqual((await client.call("snapshot.list", {})).snapshots, []);
});

test("a private daemon is started, ends with its client, and keeps no program running", async () => {
  const stateDir = mkdtempSync("state-");
  const client = new Client({ private: true, stateDir });
  const running = await client.start("cat", { stdin_open: true });
  await running.writeStdin("started");
  await client.close();
  await assert.rejects(running.wait(), refusal("COMMAND_OUTCOME_UNKNOWN"));
  await assert.rejects(client.info(), refusal("COMMAND_UNAVAILABLE", /closed/));
  const source = `import { Client } from "pinfold";
    console.log((await new Client({ private: true, stateDir: "${stateDir}" }).exec("echo hi")).stdout.text)`;
  assert.equal(execFileSync(process.execPath, ["--input-type=module", "-e", source], { encoding: "utf8" }), "hi\n\n");
});

test("a daemon that cannot be had is named", async () => {
  await assert.rejects(new Client({ socket: "/absent/socket" }).info(), refusal("COMMAND_UNAVAILABLE", /absent\/socket/));
  await assert.rejects(new Client({ private: true, programDir: "/absent" }).info(), refusal("COMMAND_UNAVAILABLE", /PINFOLD_PROGRAM_DIR/));
  await assert.rejects(new Client({ private: true, stateDir: "/proc/absent" }).exec("true"), refusal("COMMAND_UNAVAILABLE", /proc\/absent/));
});
