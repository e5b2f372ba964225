// Every method and field of the daemon's, as they are on the wire. Bytes are in base64.

/** A whole number that a `number` would round is a `bigint`. */
export type Json = null | boolean | number | bigint | string | readonly Json[] | { readonly [name: string]: Json };

// BEGIN GENERATED types: edit protocol/protocol.toml, and run protocol/generate.py.

export type Backend = "namespace" | "native" | "docker";

export type Network = "none" | "host" | "bridge" | "allow";

export type Stream = "stdout" | "stderr";

export type Writes = "allow" | "deny";

export type Language = "python" | "javascript" | "py" | "js";

export type DeadlineSource = "policy" | "sandbox" | "request" | "deadline_unix";

/** Each widens one safe default. docs/defaults.md says what it gives up. */
export type Permit = "git" | "set_id" | "sockets" | "credentials" | "group_files" | "tools_in_place" |
  "model_key";

/** When a command's writes reach the host's folders, from the least strict to the strictest. */
export type WorkspaceMode = "direct" | "tracked" | "staged";

export type Status = "exited" | "signalled" | "start_failed" | "timed_out" | "out_of_memory" | "cancelled" |
  "environment_interrupted" | "outcome_unknown" | (string & {});

export type CodeActStatus = "completed" | "max_steps" | "timed_out" | "cancelled" | "environment_interrupted"
  | "rejected" | "model_failed" | "failed" | (string & {});

export type ErrorCode = "INVALID_REQUEST" | "POLICY_DENIED" | "USER_REJECTED" | "PATH_OUTSIDE_WORKSPACE" |
  "COMMAND_UNAVAILABLE" | "NOT_FOUND" | "BUSY" | "TOO_LARGE" | "COMMAND_FAILED" | "COMMAND_TIMEOUT" |
  "COMMAND_OUT_OF_MEMORY" | "COMMAND_CANCELLED" | "COMMAND_ENVIRONMENT_INTERRUPTED" |
  "COMMAND_OUTCOME_UNKNOWN" | "INTERNAL_ERROR" | "CONFLICT" | (string & {});

export interface Limits {
  cpus?: number | null | undefined;
  memory_bytes?: number | null | undefined;
  pids?: number | null | undefined;
  scratch_bytes?: number | null | undefined;
  /** For each file that a command writes. */
  file_bytes?: number | null | undefined;
  /** All that a sandbox writes to its own layers. */
  disk_bytes?: number | null | undefined;
}

/** How much of each stream is kept. The middle is counted and hashed, and lost unless it is saved. */
export interface CaptureLimits {
  head_bytes?: number | null | undefined;
  tail_bytes?: number | null | undefined;
  /** Also save each raw stream as an artifact, up to this size. */
  save_bytes?: number | null | undefined;
}

/** A body longer than `max_chars` is saved whole as an artifact, and `preview_chars` of it are returned. */
export interface BodyLimits {
  max_chars?: number | null | undefined;
  preview_chars?: number | null | undefined;
}

export interface TtySize {
  rows: number;
  columns: number;
}

/** A function on the host that `code` can call. */
export interface Tool {
  name: string;
  description?: string | undefined;
  /** JSON Schema, as text. Empty: any object. */
  input_schema?: Json | null | undefined;
}

/**
 * What makes a sandbox like its caller's shell. A client finds it, with `find_caller_tools` or `pinfold
 * tools`.
 */
export interface CallerTools {
  /** Toolchains' folders, to be shown read-only where the policy allows. */
  roots?: readonly string[] | undefined;
  /** Files in those folders that may hold a token. They show as empty. */
  credential_files?: readonly string[] | undefined;
  /** The folders of the caller's `PATH`. Those that the sandbox can see come first in its own. */
  path?: readonly string[] | undefined;
  /** Variables by which the toolchains find themselves. */
  env?: Record<string, string> | undefined;
  git_name?: string | null | undefined;
  git_email?: string | null | undefined;
  umask?: number | null | undefined;
  /** Programs that the caller would run from a folder that is no known toolchain. */
  left_out?: readonly string[] | undefined;
  /** The patterns that git ignores in all of the caller's repositories. */
  git_ignore?: string | null | undefined;
  /** The path, through a link, by which the caller's shell knows the workspace. */
  workspace_alias?: string | null | undefined;
}

export interface ExecRequest {
  /** Text for the `shell`, of any length. Give exactly one of `command`, `argv` and `code`. */
  command?: string | null | undefined;
  /** A program and its arguments. */
  argv?: readonly string[] | undefined;
  /** Source, for an interpreter. */
  code?: string | null | undefined;
  /** With `code`: `python` or `javascript`. Default: `python`. */
  language?: Language | null | undefined;
  /** With `code`: a program in the sandbox, such as a venv's Python. Default: The profile's. */
  interpreter?: string | null | undefined;
  /** With `code`: the functions on the host that it can call. */
  tools?: readonly Tool[] | undefined;
  /** With `code`: how often it may call them. Default: The profile's. */
  max_tool_calls?: number | null | undefined;
  /** With `code`, in a lasting sandbox: an interpreter of this name, whose variables last between calls. */
  context?: string | null | undefined;
  /** End that interpreter first, and start anew. */
  reset_context?: boolean | undefined;
  /**
   * Run in this lasting sandbox. The fields from `backend` to `limits`, `home`, `writable_paths`,
   * `caller_tools` and `workspace_mode` describe a fresh one, and are then refused. Default: A fresh one.
   */
  sandbox?: string | null | undefined;
  /** `namespace`, `docker` or `native`. Default: `namespace`. */
  backend?: Backend | null | undefined;
  /** One of the policy's. Default: The caller's first. */
  profile?: string | null | undefined;
  /**
   * An image, by name or digest. On the Docker back end it is one of the engine's. Default: The host's
   * system folders; docker: `pinfold-base:local`.
   */
  image?: string | null | undefined;
  /** An absolute path on the host. Default: An empty scratch folder. */
  workspace?: string | null | undefined;
  /** Up to 64 absolute host paths, shown read-only at the same place. */
  read_only_paths?: readonly string[] | undefined;
  /** `none`; `{"allow": […]}`; `host`, or for docker `bridge`. Default: `none`; native: `host`. */
  network?: Network | { allow: readonly string[] } | null | undefined;
  /**
   * `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
   * Default: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
   */
  limits?: Limits | undefined;
  /**
   * With an image: a user in it, by name or uid, or as `USER:GROUP`. Default: The sandbox's; the image's;
   * `sandbox`.
   */
  user?: string | null | undefined;
  /**
   * A path in the sandbox. A relative one starts at the workspace, which native must stay inside.
   * Default: The sandbox's; the image's; the workspace.
   */
  cwd?: string | null | undefined;
  /** Variables, laid over the base environment. */
  env?: Record<string, string> | undefined;
  /** Text, or bytes. Default: `/dev/null`, unless `stdin_open`. */
  stdin?: string | null | undefined;
  stdin_base64?: string | null | undefined;
  /** Keep stdin open for `exec.stdin`. */
  stdin_open?: boolean | undefined;
  /** Give it a new pseudo-terminal for all three streams. What that shows comes as stdout. */
  tty?: boolean | undefined;
  /** With `tty`: its `rows` and `columns`. Default: 24 by 80. */
  tty_size?: TtySize | null | undefined;
  /** Counted from the spawn, so waiting in the queue or for approval spends none. Default: 120. */
  timeout_seconds?: number | null | undefined;
  /** The end of the caller's whole task, in seconds. It also bounds that waiting. */
  deadline_unix?: number | null | undefined;
  /** How much output is kept: `head_bytes`, `tail_bytes`, `save_bytes`. Default: 256 KiB, 256 KiB, 0. */
  capture?: CaptureLimits | undefined;
  /** How long the body may be: `max_chars`, `preview_chars`. Default: 50,000, 8,000. */
  body_limits?: BodyLimits | undefined;
  /** Send stderr to stdout, in the order written. */
  merge_streams?: boolean | undefined;
  /** Add base64 to the result's streams, and use it for live output. */
  exact_bytes?: boolean | undefined;
  /** Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval. */
  labels?: Record<string, string> | undefined;
  /**
   * The program that runs `command`. `auto` is the sandbox's or the profile's if one is named, else bash
   * if it is there, else `/bin/sh`. Default: The sandbox's; the profile's; `/bin/sh`.
   */
  shell?: string | null | undefined;
  /** The safe defaults to widen. With `sandbox`, only those that it was made with. */
  permit?: readonly Permit[] | undefined;
  /** The caller's home, if that is not their account's. */
  home?: string | null | undefined;
  /** Up to 16 more folders of the host's, which commands may change at the same place. */
  writable_paths?: readonly string[] | undefined;
  /** The caller's toolchains, git identity and umask. */
  caller_tools?: CallerTools | null | undefined;
  /**
   * `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are
   * applied as each command ends, if the policy agrees, and can be undone. Default: The profile's;
   * `direct`.
   */
  workspace_mode?: WorkspaceMode | null | undefined;
  /**
   * With `code`: return its last expression, its tables and its figures as outputs. Default: True in a
   * `context`.
   */
  outputs?: boolean | null | undefined;
}

/** For a lasting sandbox. */
export interface SandboxRequest {
  /** `namespace`, `docker` or `native`. Default: `namespace`. */
  backend?: Backend | null | undefined;
  /** One of the policy's. Default: The caller's first. */
  profile?: string | null | undefined;
  /**
   * An image, by name or digest. On the Docker back end it is one of the engine's. Default: The host's
   * system folders; docker: `pinfold-base:local`.
   */
  image?: string | null | undefined;
  /** An absolute path on the host. Default: An empty scratch folder. */
  workspace?: string | null | undefined;
  /** Up to 64 absolute host paths, shown read-only at the same place. */
  read_only_paths?: readonly string[] | undefined;
  /** `none`; `{"allow": […]}`; `host`, or for docker `bridge`. Default: `none`; native: `host`. */
  network?: Network | { allow: readonly string[] } | null | undefined;
  /**
   * `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
   * Default: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
   */
  limits?: Limits | undefined;
  /** Both the default and the most that one command gets. */
  command_timeout_seconds?: number | null | undefined;
  /** Close it once no call has used it for this long. */
  idle_timeout_seconds?: number | null | undefined;
  /** Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval. */
  labels?: Record<string, string> | undefined;
  /** Close it when the connection that made it closes, even by a crash. */
  close_on_disconnect?: boolean | undefined;
  /** For its commands that name none. Default: The profile's. */
  shell?: string | null | undefined;
  /** The safe defaults to widen. */
  permit?: readonly Permit[] | undefined;
  /** The caller's home, if that is not their account's. */
  home?: string | null | undefined;
  /** Up to 16 more folders of the host's, which commands may change at the same place. */
  writable_paths?: readonly string[] | undefined;
  /** The caller's toolchains, git identity and umask. */
  caller_tools?: CallerTools | null | undefined;
  /** Variables for its commands, which their own `env` overrides. */
  env?: Record<string, string> | undefined;
  /** Where its commands start and its file calls count from, unless they say. Default: The workspace. */
  cwd?: string | null | undefined;
  /** With an image: who runs its commands and file calls, unless they say. Default: `sandbox`. */
  user?: string | null | undefined;
  /**
   * `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are
   * applied as each command ends, if the policy agrees, and can be undone. Default: The profile's;
   * `direct`.
   */
  workspace_mode?: WorkspaceMode | null | undefined;
  /** Fork this snapshot. What is left out is then as its sandbox had it. */
  snapshot?: string | null | undefined;
  /** A folder such as `/home/user`, for programs that expect one. */
  second_home?: string | null | undefined;
}

/** A narrower handle on a sandbox. What is unset stays as the lender has it. */
export interface BorrowRequest {
  cwd?: string | null | undefined;
  writes?: Writes | null | undefined;
  command_timeout_seconds?: number | null | undefined;
}

export interface Artifact {
  id: string;
  bytes: number;
  sha256: string;
  /** `body`, `stdout`, `stderr`, or a published file's name. */
  name: string;
  media_type: string;
  expires_unix: number;
}

/** What was kept of stdout or stderr. `bytes` and `sha256` cover the whole of it. */
export interface StreamResult {
  /** The whole stream, or its head, a marker and its tail. Always valid UTF-8. */
  text: string;
  bytes: number;
  dropped_bytes: number;
  /** Whether invalid UTF-8 was replaced in `text`. */
  lossy: boolean;
  sha256: string;
  /** With `exact_bytes`: the whole stream, or its head when bytes were dropped. */
  base64?: string | null | undefined;
  /** With `exact_bytes`: what follows the dropped bytes. */
  tail_base64?: string | null | undefined;
  /** With `capture.save_bytes`: the raw stream from its start. */
  artifact: Artifact | null;
  /** Why `artifact` is missing, or holds only the start. */
  artifact_error: string | null;
}

export interface Usage {
  cpu_seconds: number | null;
  peak_memory_bytes: number | null;
}

/** What the kernel held the command to. A limit that is unset was not enforced. */
export interface Enforced {
  network: Network;
  cpus: number | null;
  memory_bytes: number | null;
  pids: number | null;
  scratch_bytes: number | null;
  /** For each file that a command writes. */
  file_bytes: number | null;
  /** All that a sandbox writes to its own layers. */
  disk_bytes: number | null;
  /** With `Network::kAllow`. */
  allow?: string[] | null | undefined;
}

/** A connection that the proxy would not make. */
export interface NetworkRefusal {
  /** Empty if the request could not be read. */
  host: string;
  /** 0 if only its name was looked up. */
  port: number;
  reason: string;
}

/** What `code` raised and did not catch. */
export interface Exception {
  type: string;
  message: string;
  /** The innermost one in that code. */
  line: number | null;
}

/** Something that `code` showed, as a notebook would. */
export interface CodeOutput {
  type: "text" | "table" | "image" | "document" | (string & {});
  /** Its plain form, which every type has. */
  text: string;
  /** It is the value of the last expression. */
  trailing: boolean;
  /** Of a table. Its index comes first. */
  columns: string[];
  /** A table's first rows, each a list of values. */
  rows: Json | null;
  total_rows: number | null;
  /** That of the picture or the document; or of the whole, for a text or a table that was cut. */
  media_type: string | null;
  /** That content, if it is small. */
  base64?: string | null | undefined;
  /** That content, if it is large. */
  artifact: Artifact | null;
  /** Why it could not be saved. */
  artifact_error: string | null;
}

/** The lasting interpreter that `code` ran in. */
export interface ContextInfo {
  name: string;
  /** This call started it, and so had no earlier variables. */
  fresh: boolean;
  /** It ended with this call. */
  lost: boolean;
}

/** A change set: what a command did to the host's folders, in a staged or tracked workspace. */
export interface Changes {
  id: string;
  state: "staged" | "applied" | "undone" | "discarded" | "unknown" | (string & {});
  added: number;
  modified: number;
  deleted: number;
}

export interface ChangeSetInfo {
  id: string;
  state: "staged" | "applied" | "undone" | "discarded" | "unknown" | (string & {});
  added: number;
  modified: number;
  deleted: number;
  workspace: string;
  /** The lasting one that it came from. */
  sandbox: string | null;
  profile: string;
  created_unix: number;
  /** What it takes of the quota. */
  bytes: number;
  /** What was left out, or moved aside. */
  notices: string[];
}

export interface ChangedFile {
  /**
   * From the workspace; absolute in another folder. A name that is not plain UTF-8 text is quoted as git
   * quotes it.
   */
  path: string;
  /** The bytes of a path that is quoted. */
  path_base64?: string | null | undefined;
  change: "added" | "modified" | "deleted" | (string & {});
  /** What it is now, or was if it is deleted. */
  type: "file" | "folder" | "link" | "pipe" | (string & {});
  mode: number;
  bytes: number;
  sha256_before: string | null;
  sha256_after: string | null;
  /** It differs from its set's once only some paths are applied or undone. */
  state: "staged" | "applied" | "undone" | "discarded" | (string & {});
}

export interface SnapshotInfo {
  snapshot: string;
  sandbox: string;
  created_unix: number;
  workspace: string | null;
  image: string | null;
  /** The size of its layers, which other snapshots and forks may share. Null until they are measured. */
  bytes: number | null;
  /** The machine stopped before its files were on the disk. */
  damaged: boolean;
}

/** An image in the daemon's store. */
export interface ImageInfo {
  /** Null if another image has taken its name. */
  name: string | null;
  /** That of its configuration, which Docker calls its id. */
  digest: string;
  /** It is for every caller, and not the caller's own. */
  shared: boolean;
  /** The size of its layers, which other images may share. */
  bytes: number;
  layers: number;
  added_unix: number;
  /** A sandbox or a snapshot has it. */
  in_use: boolean;
  env: Record<string, string> | null;
  workdir: string | null;
  user: string | null;
  /** This and `cmd` are only for the caller to know: the daemon runs neither. */
  entrypoint: string[];
  cmd: string[];
  /** From the call that added it: what was left out or changed. */
  notices: string[];
}

export interface RemovedImages {
  /** The images that are gone. One that has another name stays. */
  digests: string[];
  freed_bytes: number;
}

/** A command that was accepted, however it ended. */
export interface ExecResult {
  /** The execution's own id. */
  id: string;
  /** Where it ran. */
  backend: Backend;
  /** In a lasting sandbox: which of its lives the command ran in. */
  generation: number | null;
  /** How it ended. */
  status: Status;
  /**
   * False if the call was cancelled, interrupted or out of time before its spawn, or the program could
   * not start.
   */
  started: boolean;
  /** With the status `exited`. */
  exit_code: number | null;
  /** With the status `signalled`: its number. */
  signal: number | null;
  /** With the status `start_failed`: the cause, such as `ENOENT`. */
  os_error: string | null;
  /** Set unless it exited with 0, and any changes to a staged or tracked workspace were kept. */
  error_code: ErrorCode | null;
  /** From the spawn to the end of the main process, or of the grace after TERM. */
  duration_seconds: number;
  /** Which deadline was the earliest: `policy`, `sandbox`, `request` or `deadline_unix`. */
  deadline_source: DeadlineSource;
  /** What was kept of stdout. */
  stdout: StreamResult;
  /** What was kept of stderr. */
  stderr: StreamResult;
  /** The status and both streams as clean text for a model. */
  body: string;
  /** The whole body, when `body` is only a preview. */
  artifact: Artifact | null;
  /** Why the whole body could not be saved. */
  artifact_error: string | null;
  /** That of a fresh sandbox's cgroup; less in a lasting one. Null if unknown. */
  usage: Usage;
  /**
   * `memory` if the kernel killed one of its processes for that limit; `pids` if it refused one a fork;
   * `file_size` if that ended the main process; `disk` if it was ended for `disk_bytes`.
   */
  limits_hit: string[];
  /** What the proxy refused: the latest few, each once. */
  network_refusals: NetworkRefusal[];
  /**
   * A limit is null where it was not enforced. For an allow-list, `network` is `allow`, and `allow` has
   * the list.
   */
  enforced: Enforced;
  /** Each default limit that this host cannot enforce, with the remedy. */
  warnings: string[];
  /** What was made ahead for it, if anything: `sandbox`, or `interpreter` for both. */
  stock: string | null;
  /** The value of `code`. */
  result: Json | null;
  /** Why that value was dropped. */
  result_error: string | null;
  /** What `code` raised and did not catch. */
  exception: Exception | null;
  /** The lasting interpreter that `code` ran in. */
  context: ContextInfo | null;
  /**
   * Sentences that are in the body too: a file was moved aside, the command met its sandbox, a tool of
   * the caller's was left out, or the host or an outer limit ran out.
   */
  notices: string[];
  /** Its change set. Null if the workspace is direct, or nothing changed. */
  changes: Changes | null;
  /** That of its image, if that is from the daemon's store. */
  image_digest?: string | null | undefined;
  /** What `code` showed, in order. */
  outputs: CodeOutput[];
}

export interface SandboxInfo {
  sandbox: string;
  backend: Backend;
  state: "running" | "stopping" | "stopped" | "lost" | "damaged" | (string & {});
  /** Starts at 1, and goes up when a command restarts it after a stop. */
  generation: number;
  workspace: string | null;
  image: string | null;
  enforced: Enforced;
  labels: Record<string, string> | null;
  warnings: string[];
  writable_paths: string[];
  workspace_mode: WorkspaceMode;
  image_digest?: string | null | undefined;
}

/** A folder that was copied into or out of a sandbox. */
export interface FolderResult {
  /** Its files, links and folders, itself included. */
  entries: number;
  /** The sizes of its files, added up. */
  file_bytes: number;
  /** The size of the archive that carried it. */
  bytes: number;
  /** What was left out, or moved aside. */
  notices: string[];
  changes?: Changes | null | undefined;
}

/** What is in use now. Each is null where it is not known. */
export interface LiveUsage {
  /** So far. Two readings give the rate. */
  cpu_seconds: number | null;
  /** Without the cache of files, which the kernel can take back. */
  memory_bytes: number | null;
  /** In layers, as last measured. */
  disk_bytes: number | null;
}

/** What all sandboxes use, or all of one caller's, and the policy's totals for that. */
export interface TotalStatus {
  /** Null for the whole host. */
  caller_uid: number | null;
  usage: LiveUsage;
  max_cpus: number | null;
  max_memory_bytes: number | null;
  max_disk_bytes: number | null;
}

export interface CommandStatus {
  id: string;
  caller_uid: number;
  state: "awaiting_approval" | "queued" | "running" | (string & {});
  backend: Backend;
  profile: string;
  sandbox: string | null;
  age_seconds: number;
  /** The start of what it runs, redacted as in the log. */
  summary: string;
  labels: Record<string, string> | null;
  /** That of its fresh sandbox. A lasting sandbox's is in that sandbox's entry. */
  usage: LiveUsage;
}

export interface SandboxStatus {
  sandbox: string;
  backend: Backend;
  state: "running" | "stopping" | "stopped" | "lost" | "damaged" | (string & {});
  /** Starts at 1, and goes up when a command restarts it after a stop. */
  generation: number;
  workspace: string | null;
  image: string | null;
  enforced: Enforced;
  labels: Record<string, string> | null;
  warnings: string[];
  writable_paths: string[];
  workspace_mode: WorkspaceMode;
  image_digest?: string | null | undefined;
  caller_uid: number;
  profile: string;
  /** Since it was made, or since the daemon found it as it started. */
  age_seconds: number;
  /** Processes may be running that belong to no command. */
  services: boolean;
  /** That of all its commands and services. */
  usage: LiveUsage;
}

/** The lists hold the caller's own, and for an operator everybody's. The counts are the whole daemon's. */
export interface ServerStatus {
  commands: CommandStatus[];
  sandboxes: SandboxStatus[];
  running: number;
  max_running: number;
  queued: number;
  max_queued: number;
  stock: number;
  max_stock: number;
  /** The host's first, and then each caller's. */
  totals: TotalStatus[];
}

export interface ServerInfo {
  version: string;
  protocol: number;
  features: string[];
  cgroup: "v1" | "v2" | "v1+v2" | "none" | (string & {});
  /** What this host lacks, with the remedy. */
  warnings: string[];
  /** The SHA-256 of the policy file in force, or `built-in`. */
  policy: string;
  /** The folders that any of the caller's profiles makes writable unasked. */
  writable_paths: string[];
}

export interface Message {
  role: "system" | "user" | "assistant" | (string & {});
  content: string;
}

export interface CodeActRequest {
  task: string;
  /** With `code`: the functions on the host that it can call. */
  tools?: readonly Tool[] | undefined;
  /** Send each outcome back to the model. Otherwise the first that succeeds is the answer. */
  react?: boolean | undefined;
  /** Turns of the model. Default: 20. */
  max_steps?: number | null | undefined;
  /** For each piece of code. Default: 8. */
  command_timeout_seconds?: number | null | undefined;
  /** For the whole loop. */
  deadline_unix?: number | null | undefined;
  /** Added to the default prompt. */
  instructions?: string | null | undefined;
  /** In place of the default prompt. */
  system_prompt?: string | null | undefined;
  interpreters?: Record<string, string> | undefined;
  /** With `code`: how often it may call them. Default: The profile's. */
  max_tool_calls?: number | null | undefined;
  /** With `code`, in a lasting sandbox: an interpreter of this name, whose variables last between calls. */
  context?: string | null | undefined;
  /**
   * Run in this lasting sandbox. The fields from `backend` to `limits`, `home`, `writable_paths`,
   * `caller_tools` and `workspace_mode` describe a fresh one, and are then refused. Default: A fresh one.
   */
  sandbox?: string | null | undefined;
  /** `namespace`, `docker` or `native`. Default: `namespace`. */
  backend?: Backend | null | undefined;
  /** One of the policy's. Default: The caller's first. */
  profile?: string | null | undefined;
  /**
   * An image, by name or digest. On the Docker back end it is one of the engine's. Default: The host's
   * system folders; docker: `pinfold-base:local`.
   */
  image?: string | null | undefined;
  /** An absolute path on the host. Default: An empty scratch folder. */
  workspace?: string | null | undefined;
  /** Up to 64 absolute host paths, shown read-only at the same place. */
  read_only_paths?: readonly string[] | undefined;
  /** `none`; `{"allow": […]}`; `host`, or for docker `bridge`. Default: `none`; native: `host`. */
  network?: Network | { allow: readonly string[] } | null | undefined;
  /**
   * `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
   * Default: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
   */
  limits?: Limits | undefined;
  /**
   * With an image: a user in it, by name or uid, or as `USER:GROUP`. Default: The sandbox's; the image's;
   * `sandbox`.
   */
  user?: string | null | undefined;
  /**
   * A path in the sandbox. A relative one starts at the workspace, which native must stay inside.
   * Default: The sandbox's; the image's; the workspace.
   */
  cwd?: string | null | undefined;
  /** Variables, laid over the base environment. */
  env?: Record<string, string> | undefined;
  /** How much output is kept: `head_bytes`, `tail_bytes`, `save_bytes`. Default: 256 KiB, 256 KiB, 0. */
  capture?: CaptureLimits | undefined;
  /** How long the body may be: `max_chars`, `preview_chars`. Default: 50,000, 8,000. */
  body_limits?: BodyLimits | undefined;
  /** Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval. */
  labels?: Record<string, string> | undefined;
  /** The safe defaults to widen. With `sandbox`, only those that it was made with. */
  permit?: readonly Permit[] | undefined;
  /** The caller's home, if that is not their account's. */
  home?: string | null | undefined;
  /** Up to 16 more folders of the host's, which commands may change at the same place. */
  writable_paths?: readonly string[] | undefined;
  /** The caller's toolchains, git identity and umask. */
  caller_tools?: CallerTools | null | undefined;
  /**
   * `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are
   * applied as each command ends, if the policy agrees, and can be undone. Default: The profile's;
   * `direct`.
   */
  workspace_mode?: WorkspaceMode | null | undefined;
}

export interface CodeActResult {
  id: string;
  status: CodeActStatus;
  /** Only if it completed. */
  output: string | null;
  /** If the output is a value of the code's: that, as JSON text. */
  result: Json | null;
  /** How many replies the model gave. */
  steps: number;
  /** Why it did not complete. */
  error: string | null;
  /** Each default limit that this host cannot enforce, with the remedy. */
  warnings: string[];
}

/** No parameters, or no result. */
export type Empty = Record<string, never>;

/** The result of `exec` with `detach`. */
export interface ExecDetached {
  id: string;
}

export interface Caller {
  uid: number;
  gid: number;
  pid: number;
  program: string | null;
}

export interface ErrorData {
  error_code: ErrorCode;
  os_error?: string | null | undefined;
  errno?: number | null | undefined;
}

/** The `error` member of a JSON-RPC reply. */
export interface ErrorReply {
  code: number;
  message: string;
  data: ErrorData;
}

/** A question from the policy, with the plan that it is about. */
export interface Approval {
  /** The JSON-RPC id of the call, when its own caller is asked. */
  request?: number | string | undefined;
  /** The call's id in the log. */
  id: string;
  /** The question's id. */
  approval: string;
  /** Who made the call. */
  caller: Caller;
  /** Why it needs approval. */
  rule: string;
  /** When it is rejected for want of an answer. */
  expires_unix: number;
  /** What the call is. */
  method: "exec" | "sandbox.create" | "file.write" | "folder.write" | "tool.call" | "changes.apply" | "changes.undo" | "sandbox.network" | "network.open" | (string & {});
  /** Text for the `shell`, of any length. Give exactly one of `command`, `argv` and `code`. */
  command: string | null;
  /** A program and its arguments. */
  argv: string[] | null;
  /** Source, for an interpreter. */
  code: string | null;
  /** With `code`: `python` or `javascript`. Default: `python`. */
  language: Language | null;
  /** With `code`: a program in the sandbox, such as a venv's Python. Default: The profile's. */
  interpreter: string | null;
  /** With `code`: the functions on the host that it can call. */
  tools: string[];
  /** With `code`, in a lasting sandbox: an interpreter of this name, whose variables last between calls. */
  context: string | null;
  /**
   * Run in this lasting sandbox. The fields from `backend` to `limits`, `home`, `writable_paths`,
   * `caller_tools` and `workspace_mode` describe a fresh one, and are then refused. Default: A fresh one.
   */
  sandbox: string | null;
  /** `namespace`, `docker` or `native`. Default: `namespace`. */
  backend: Backend | null;
  /** One of the policy's. Default: The caller's first. */
  profile: string | null;
  /**
   * An image, by name or digest. On the Docker back end it is one of the engine's. Default: The host's
   * system folders; docker: `pinfold-base:local`.
   */
  image: string | null;
  /** An absolute path on the host. Default: An empty scratch folder. */
  workspace: string | null;
  /** Up to 64 absolute host paths, shown read-only at the same place. */
  read_only_paths: string[];
  /** `none`; `{"allow": […]}`; `host`, or for docker `bridge`. Default: `none`; native: `host`. */
  network: Network | null;
  /** Such as "example.org:443" or "*.example.org". Any entry implies `Network::kAllow`. */
  allow: string[];
  /**
   * `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
   * Default: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
   */
  limits: Limits;
  /**
   * With an image: a user in it, by name or uid, or as `USER:GROUP`. Default: The sandbox's; the image's;
   * `sandbox`.
   */
  user: string | null;
  /**
   * A path in the sandbox. A relative one starts at the workspace, which native must stay inside.
   * Default: The sandbox's; the image's; the workspace.
   */
  cwd: string | null;
  /** Variables, laid over the base environment. */
  env: Record<string, string>;
  /** Text, or bytes. Default: `/dev/null`, unless `stdin_open`. */
  stdin_base64: string | null;
  /** Keep stdin open for `exec.stdin`. */
  stdin_open: boolean;
  /** Give it a new pseudo-terminal for all three streams. What that shows comes as stdout. */
  tty: boolean;
  /** Counted from the spawn, so waiting in the queue or for approval spends none. Default: 120. */
  timeout_seconds: number | null;
  /** Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval. */
  labels: Record<string, string>;
  /**
   * The program that runs `command`. `auto` is the sandbox's or the profile's if one is named, else bash
   * if it is there, else `/bin/sh`. Default: The sandbox's; the profile's; `/bin/sh`.
   */
  shell: string | null;
  /** The safe defaults to widen. With `sandbox`, only those that it was made with. */
  permit: Permit[];
  /** Up to 16 more folders of the host's, which commands may change at the same place. */
  writable_paths: string[];
  /** The caller's toolchains, git identity and umask. */
  caller_tools: CallerTools | null;
  /**
   * `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are
   * applied as each command ends, if the policy agrees, and can be undone. Default: The profile's;
   * `direct`.
   */
  workspace_mode: WorkspaceMode | null;
  /** Whether it may write to the workspace. */
  writes: Writes;
  /** The names of the variables that the profile sets. */
  env_set: string[];
  /** The borrowed handle that the caller named the sandbox by. */
  handle?: string | null | undefined;
  /** The SHA-256 of the policy file. */
  policy?: string | null | undefined;
  /** For `file.write` and `folder.write`. */
  path?: string | null | undefined;
  /** For `file.write` and `folder.write`. */
  base64?: string | null | undefined;
  /** For `file.write` and `folder.write`. */
  bytes?: number | null | undefined;
  /** For `file.write` and `folder.write`. */
  sha256?: string | null | undefined;
  /** For `file.write` and `folder.write`. */
  offset?: number | null | undefined;
  /** For `file.write` and `folder.write`. */
  more?: boolean | undefined;
  /** For `file.write`. */
  mode?: number | null | undefined;
  /** For `folder.write`: the entries that this piece of the archive has, or has a part of. */
  names?: string[] | undefined;
  /** For `tool.call`. */
  tool?: string | null | undefined;
  /** For `tool.call`. */
  arguments?: Json | undefined;
  /** For `tool.call` and `network.open`. */
  exec?: string | null | undefined;
  /** For a step of `codeact.run`. */
  loop?: string | null | undefined;
  /** For a step of `codeact.run`. */
  step?: number | null | undefined;
  /** For `changes.apply` and `changes.undo`. */
  changes?: Changes | null | undefined;
  /** For those two: the first files, with those that a rule matched before the others. */
  files?: ChangedFile[] | undefined;
  /** For those two: the start of the unified diff. `changes.diff` has the rest. */
  diff?: string | null | undefined;
  /** An approval counts only with a `reason`. */
  needs_reason?: boolean | undefined;
  /** For `network.open`: a host that is not on the list. */
  to_host?: string | null | undefined;
  /** For `network.open`. */
  to_port?: number | null | undefined;
}

export interface ServerKillParams {
  id: string;
}

export interface ServerMetricsResult {
  text: string;
}

export interface ExecParams {
  /** Text for the `shell`, of any length. Give exactly one of `command`, `argv` and `code`. */
  command?: string | null | undefined;
  /** A program and its arguments. */
  argv?: readonly string[] | undefined;
  /** Source, for an interpreter. */
  code?: string | null | undefined;
  /** With `code`: `python` or `javascript`. Default: `python`. */
  language?: Language | null | undefined;
  /** With `code`: a program in the sandbox, such as a venv's Python. Default: The profile's. */
  interpreter?: string | null | undefined;
  /** With `code`: the functions on the host that it can call. */
  tools?: readonly Tool[] | undefined;
  /** With `code`: how often it may call them. Default: The profile's. */
  max_tool_calls?: number | null | undefined;
  /** With `code`, in a lasting sandbox: an interpreter of this name, whose variables last between calls. */
  context?: string | null | undefined;
  /** End that interpreter first, and start anew. */
  reset_context?: boolean | undefined;
  /**
   * Run in this lasting sandbox. The fields from `backend` to `limits`, `home`, `writable_paths`,
   * `caller_tools` and `workspace_mode` describe a fresh one, and are then refused. Default: A fresh one.
   */
  sandbox?: string | null | undefined;
  /** `namespace`, `docker` or `native`. Default: `namespace`. */
  backend?: Backend | null | undefined;
  /** One of the policy's. Default: The caller's first. */
  profile?: string | null | undefined;
  /**
   * An image, by name or digest. On the Docker back end it is one of the engine's. Default: The host's
   * system folders; docker: `pinfold-base:local`.
   */
  image?: string | null | undefined;
  /** An absolute path on the host. Default: An empty scratch folder. */
  workspace?: string | null | undefined;
  /** Up to 64 absolute host paths, shown read-only at the same place. */
  read_only_paths?: readonly string[] | undefined;
  /** `none`; `{"allow": […]}`; `host`, or for docker `bridge`. Default: `none`; native: `host`. */
  network?: Network | { allow: readonly string[] } | null | undefined;
  /**
   * `cpus` (from 0.01), `memory_bytes` (from 4 MiB), `pids`, `scratch_bytes`, `file_bytes`, `disk_bytes`.
   * Default: 2, 1 GiB, 512, scratch on disk, none, 10 GiB.
   */
  limits?: Limits | undefined;
  /**
   * With an image: a user in it, by name or uid, or as `USER:GROUP`. Default: The sandbox's; the image's;
   * `sandbox`.
   */
  user?: string | null | undefined;
  /**
   * A path in the sandbox. A relative one starts at the workspace, which native must stay inside.
   * Default: The sandbox's; the image's; the workspace.
   */
  cwd?: string | null | undefined;
  /** Variables, laid over the base environment. */
  env?: Record<string, string> | undefined;
  /** Text, or bytes. Default: `/dev/null`, unless `stdin_open`. */
  stdin?: string | null | undefined;
  stdin_base64?: string | null | undefined;
  /** Keep stdin open for `exec.stdin`. */
  stdin_open?: boolean | undefined;
  /** Give it a new pseudo-terminal for all three streams. What that shows comes as stdout. */
  tty?: boolean | undefined;
  /** With `tty`: its `rows` and `columns`. Default: 24 by 80. */
  tty_size?: TtySize | null | undefined;
  /** Counted from the spawn, so waiting in the queue or for approval spends none. Default: 120. */
  timeout_seconds?: number | null | undefined;
  /** The end of the caller's whole task, in seconds. It also bounds that waiting. */
  deadline_unix?: number | null | undefined;
  /** How much output is kept: `head_bytes`, `tail_bytes`, `save_bytes`. Default: 256 KiB, 256 KiB, 0. */
  capture?: CaptureLimits | undefined;
  /** How long the body may be: `max_chars`, `preview_chars`. Default: 50,000, 8,000. */
  body_limits?: BodyLimits | undefined;
  /** Send stderr to stdout, in the order written. */
  merge_streams?: boolean | undefined;
  /** Add base64 to the result's streams, and use it for live output. */
  exact_bytes?: boolean | undefined;
  /** Strings by name, 16 KiB in all. They are for the log, and shown with a request for approval. */
  labels?: Record<string, string> | undefined;
  /**
   * The program that runs `command`. `auto` is the sandbox's or the profile's if one is named, else bash
   * if it is there, else `/bin/sh`. Default: The sandbox's; the profile's; `/bin/sh`.
   */
  shell?: string | null | undefined;
  /** The safe defaults to widen. With `sandbox`, only those that it was made with. */
  permit?: readonly Permit[] | undefined;
  /** The caller's home, if that is not their account's. */
  home?: string | null | undefined;
  /** Up to 16 more folders of the host's, which commands may change at the same place. */
  writable_paths?: readonly string[] | undefined;
  /** The caller's toolchains, git identity and umask. */
  caller_tools?: CallerTools | null | undefined;
  /**
   * `direct`: writes go straight to the host. `staged`: they wait to be applied. `tracked`: they are
   * applied as each command ends, if the policy agrees, and can be undone. Default: The profile's;
   * `direct`.
   */
  workspace_mode?: WorkspaceMode | null | undefined;
  /**
   * With `code`: return its last expression, its tables and its figures as outputs. Default: True in a
   * `context`.
   */
  outputs?: boolean | null | undefined;
  /** Send `exec.output` notifications. */
  live_output?: boolean | undefined;
  /** Reply with its `id` once it has started, and leave it running. */
  detach?: boolean | undefined;
}

export interface ExecStdinParams {
  request?: number | string | undefined;
  execution?: string | null | undefined;
  text?: string | null | undefined;
  base64?: string | null | undefined;
  eof?: boolean | undefined;
}

export interface ExecStdinResult {
  written: boolean;
}

export interface ExecResizeParams {
  request?: number | string | undefined;
  execution?: string | null | undefined;
  rows: number;
  columns: number;
}

export interface ExecSignalParams {
  request?: number | string | undefined;
  execution?: string | null | undefined;
  signal: Json;
}

export interface ExecSignalResult {
  sent: boolean;
}

export interface ExecReadParams {
  execution: string;
  stream?: Stream | null | undefined;
  offset?: number | null | undefined;
  max_bytes?: number | null | undefined;
  wait_seconds?: number | null | undefined;
  exact_bytes?: boolean | undefined;
  plain_text?: boolean | undefined;
}

export interface ExecReadResult {
  text?: string | null | undefined;
  /** In place of `text`, with `exact_bytes`. */
  base64?: string | null | undefined;
  offset: number;
  next_offset: number;
  eof: boolean;
}

export interface ExecWaitParams {
  execution: string;
  wait_seconds?: number | null | undefined;
}

export interface ExecWaitResult {
  result: ExecResult | null;
}

export interface ExecListResult {
  executions: string[];
}

export interface CancelParams {
  request?: number | string | undefined;
  execution?: string | null | undefined;
}

export interface CancelResult {
  cancelled: boolean;
}

export interface SandboxListResult {
  sandboxes: SandboxInfo[];
}

export interface SandboxBorrowParams {
  sandbox: string;
  cwd?: string | null | undefined;
  writes?: Writes | null | undefined;
  command_timeout_seconds?: number | null | undefined;
}

export interface SandboxBorrowResult {
  sandbox: string;
}

export interface SandboxTieParams {
  sandbox: string;
}

export interface SandboxStopParams {
  sandbox: string;
  generation?: number | null | undefined;
}

export interface SandboxCloseParams {
  sandbox: string;
}

export interface SandboxNetworkParams {
  sandbox: string;
  /** `none`, or `{"allow": […]}`. Default: `none`; native: `host`. */
  network?: Network | { allow: readonly string[] } | null | undefined;
}

export interface PortOpenParams {
  sandbox?: string | null | undefined;
  request?: number | string | undefined;
  port: number;
}

export interface SandboxSnapshotParams {
  sandbox: string;
}

export interface SandboxRestoreParams {
  sandbox: string;
  snapshot: string;
}

export interface SnapshotListResult {
  snapshots: SnapshotInfo[];
}

export interface SnapshotDeleteParams {
  snapshot: string;
}

export interface ImageImportParams {
  name: string;
  stream?: boolean | undefined;
  /** For every caller. */
  shared?: boolean | undefined;
  profile?: string | null | undefined;
  /** Where the client got it, for the log. */
  source?: string | null | undefined;
}

export interface ImageSaveParams {
  sandbox: string;
  name: string;
  /** For every caller. */
  shared?: boolean | undefined;
}

export interface ImageExportParams {
  name: string;
  stream?: boolean | undefined;
  /** For every caller. */
  shared?: boolean | undefined;
  profile?: string | null | undefined;
}

export interface ImageExportResult {
  bytes: number;
}

export interface ImageListParams {
  profile?: string | null | undefined;
}

export interface ImageListResult {
  images: ImageInfo[];
}

export interface ImageRemoveParams {
  name: string;
  /** For every caller. */
  shared?: boolean | undefined;
  profile?: string | null | undefined;
}

export interface ImagePruneParams {
  /** Those with a name too. */
  all?: boolean | undefined;
  /** For every caller. */
  shared?: boolean | undefined;
  profile?: string | null | undefined;
}

export interface ChangesSetsParams {
  /** Only those of this folder. */
  workspace?: string | null | undefined;
  /** Only those of this lasting sandbox. */
  sandbox?: string | null | undefined;
  /**  Default: 1,000. */
  max_sets?: number | null | undefined;
}

export interface ChangesSetsResult {
  sets: ChangeSetInfo[];
}

export interface ChangesListParams {
  changes: string;
  offset?: number | null | undefined;
  /**  Default: 1,000. */
  max_files?: number | null | undefined;
}

export interface ChangesListResult {
  set: ChangeSetInfo;
  files: ChangedFile[];
  next_offset: number;
  eof: boolean;
}

export interface ChangesDiffParams {
  changes: string;
  /** Only these files, and what is in these folders. */
  paths?: readonly string[] | undefined;
  offset?: number | null | undefined;
  max_bytes?: number | null | undefined;
}

export interface ChangesDiffResult {
  text: string;
  next_offset: number;
  eof: boolean;
}

export interface ChangesApplyParams {
  changes: string;
  paths?: readonly string[] | undefined;
}

export interface ChangesUndoParams {
  changes: string;
  paths?: readonly string[] | undefined;
}

export interface ChangesDiscardParams {
  changes: string;
}

export interface FileReadParams {
  sandbox: string;
  path: string;
  offset?: number | null | undefined;
  max_bytes?: number | null | undefined;
  stream?: boolean | undefined;
  user?: string | null | undefined;
}

export interface FileReadResult {
  base64?: string | null | undefined;
  /** With `stream`, in place of `data`: how many were sent. */
  bytes?: number | null | undefined;
  eof: boolean;
  file_bytes: number;
}

export interface FileWriteParams {
  sandbox: string;
  path: string;
  text?: string | null | undefined;
  base64?: string | null | undefined;
  offset?: number | null | undefined;
  append?: boolean | undefined;
  mode?: number | null | undefined;
  more?: boolean | undefined;
  upload?: string | null | undefined;
  abort?: boolean | undefined;
  stream?: boolean | undefined;
  user?: string | null | undefined;
}

export interface FileWriteResult {
  file_bytes: number;
  notices?: string[] | undefined;
  changes?: Changes | null | undefined;
}

export interface FolderReadParams {
  sandbox: string;
  path: string;
  stream?: boolean | undefined;
  user?: string | null | undefined;
}

export interface FolderWriteParams {
  sandbox: string;
  path: string;
  stream?: boolean | undefined;
  user?: string | null | undefined;
}

export interface ArtifactPublishParams {
  sandbox: string;
  path: string;
  name?: string | null | undefined;
  media_type?: string | null | undefined;
  user?: string | null | undefined;
}

export interface ArtifactReadParams {
  artifact: string;
  offset?: number | null | undefined;
  max_bytes?: number | null | undefined;
  stream?: boolean | undefined;
}

export interface ArtifactReadResult {
  base64?: string | null | undefined;
  /** With `stream`, in place of `data`: how many were sent. */
  bytes?: number | null | undefined;
  eof: boolean;
}

export interface ArtifactListResult {
  artifacts: Artifact[];
}

export interface ArtifactDeleteParams {
  artifact: string;
}

export interface ApprovalListResult {
  approvals: Approval[];
  more: number;
}

export interface ApprovalAnswerParams {
  approval: string;
  decision: "approve" | "reject";
  reason?: string | null | undefined;
}

export interface ApprovalRequestResult {
  decision: "approve" | "reject" | (string & {});
  /** For the log. */
  reason?: string | null | undefined;
}

export interface ApprovalPendingParams {
  request: number | string;
  approval: string;
  rule: string;
  expires_unix: number;
}

export interface ExecOutputParams {
  request: number | string;
  stream: Stream;
  text?: string | null | undefined;
  /** In place of `text`, with `exact_bytes`. */
  base64?: string | null | undefined;
}

export interface StreamOpenParams {
  request: number | string;
}

export interface ImageProgressParams {
  request: number | string;
  done_bytes: number;
  total_bytes: number;
}

export interface ToolCallParams {
  request: number | string;
  id: string;
  name: string;
  arguments: Json;
}

export interface ModelCompleteParams {
  request: number | string;
  messages: Message[];
}

export interface ModelCompleteResult {
  text: string;
}

export interface CodeactEventParams {
  request: number | string;
  step: number;
  type: "step.start" | "model.reply" | "code" | "tool.call" | "tool.result" | "step.end" | "final" | (string & {});
  text?: string | null | undefined;
  /** As the model spelt it. */
  language?: string | null | undefined;
  code?: string | null | undefined;
  id?: string | null | undefined;
  name?: string | null | undefined;
  arguments?: Json | undefined;
  result?: Json | undefined;
  error?: string | null | undefined;
  execution?: ExecResult | null | undefined;
  feedback?: string | null | undefined;
  output?: string | null | undefined;
}

export interface Methods {
  /** Describes the daemon and its host. */
  "server.info": { params: Empty; result: ServerInfo };
  /** Lists what is running. */
  "server.status": { params: Empty; result: ServerStatus };
  /** Ends a command or a lasting sandbox. The reply comes as soon as its end has begun. */
  "server.kill": { params: ServerKillParams; result: Empty };
  /** Returns the metrics. */
  "server.metrics": { params: Empty; result: ServerMetricsResult };
  /** Runs a command. */
  "exec": { params: ExecParams; result: ExecResult };
  /** Writes to a command's stdin. */
  "exec.stdin": { params: ExecStdinParams; result: ExecStdinResult };
  /** Resizes a command's terminal. */
  "exec.resize": { params: ExecResizeParams; result: Empty };
  /** Sends a signal, by name or number. */
  "exec.signal": { params: ExecSignalParams; result: ExecSignalResult };
  /** Reads a detached command's output. */
  "exec.read": { params: ExecReadParams; result: ExecReadResult };
  /** Waits for a detached command. `result` is null if it still runs. */
  "exec.wait": { params: ExecWaitParams; result: ExecWaitResult };
  /** Lists the ids of the caller's detached commands, running or still kept. */
  "exec.list": { params: Empty; result: ExecListResult };
  /**
   * Cancels a call on this connection, by its JSON-RPC id, or a detached `execution`. `cancelled` is
   * false if it had ended.
   */
  "cancel": { params: CancelParams; result: CancelResult };
  /** Runs a CodeAct loop. */
  "codeact.run": { params: CodeActRequest; result: CodeActResult };
  /** Makes a lasting sandbox. */
  "sandbox.create": { params: SandboxRequest; result: SandboxInfo };
  /** Lists the caller's lasting sandboxes. */
  "sandbox.list": { params: Empty; result: SandboxListResult };
  /** Makes a narrower handle on a sandbox. */
  "sandbox.borrow": { params: SandboxBorrowParams; result: SandboxBorrowResult };
  /** Has a sandbox closed when this connection closes. */
  "sandbox.tie": { params: SandboxTieParams; result: Empty };
  /** Ends a sandbox's processes, and keeps its files. */
  "sandbox.stop": { params: SandboxStopParams; result: SandboxInfo };
  /** Ends a sandbox, or gives up a borrowed handle. */
  "sandbox.close": { params: SandboxCloseParams; result: Empty };
  /** Changes a sandbox's allow-list, and closes the connections that it no longer allows. */
  "sandbox.network": { params: SandboxNetworkParams; result: SandboxInfo };
  /**
   * Connects to a port in a lasting `sandbox`, or in that of a running command. `stream.open` brings the
   * socket.
   */
  "port.open": { params: PortOpenParams; result: Empty };
  /** Keeps a sandbox's files as they are now, as a snapshot. */
  "sandbox.snapshot": { params: SandboxSnapshotParams; result: SnapshotInfo };
  /** Ends a sandbox's processes, and gives it a snapshot's files. */
  "sandbox.restore": { params: SandboxRestoreParams; result: SandboxInfo };
  /** Lists the caller's snapshots, oldest first. */
  "snapshot.list": { params: Empty; result: SnapshotListResult };
  /** Deletes a snapshot. Its forks keep their files. */
  "snapshot.delete": { params: SnapshotDeleteParams; result: Empty };
  /** Adds an image from an archive, which comes on a stream. */
  "image.import": { params: ImageImportParams; result: ImageInfo };
  /** Adds a lasting sandbox's files as a new image. */
  "image.save": { params: ImageSaveParams; result: ImageInfo };
  /** Sends an image as an archive that `image.import` takes, on a stream. */
  "image.export": { params: ImageExportParams; result: ImageExportResult };
  /**
   * Lists the caller's images, and the shared ones that the profile allows. An image is listed once for
   * each name.
   */
  "image.list": { params: ImageListParams; result: ImageListResult };
  /** Removes an image's name, and with its last name the image. A digest stands for all its names. */
  "image.remove": { params: ImageRemoveParams; result: RemovedImages };
  /** Removes the images that have no name and are not in use. */
  "image.prune": { params: ImagePruneParams; result: RemovedImages };
  /** Lists the caller's change sets, newest first. */
  "changes.sets": { params: ChangesSetsParams; result: ChangesSetsResult };
  /** Lists a change set's files, a page at a time. */
  "changes.list": { params: ChangesListParams; result: ChangesListResult };
  /** Gives a change set as a unified diff, up to 512 KiB at a time. */
  "changes.diff": { params: ChangesDiffParams; result: ChangesDiffResult };
  /** Writes a change set, or some `paths` of it, to the host: all of that or nothing. */
  "changes.apply": { params: ChangesApplyParams; result: ChangeSetInfo };
  /** Puts back what a change set, or some `paths` of it, replaced: all of that or nothing. */
  "changes.undo": { params: ChangesUndoParams; result: ChangeSetInfo };
  /** Drops what is still staged of a change set. */
  "changes.discard": { params: ChangesDiscardParams; result: ChangeSetInfo };
  /** Reads up to 512 KiB of a sandbox's file, or any amount as a stream. */
  "file.read": { params: FileReadParams; result: FileReadResult };
  /** Writes a sandbox's file, in chunks or as a stream. */
  "file.write": { params: FileWriteParams; result: FileWriteResult };
  /** Sends a sandbox's folder as a tar archive, on a stream. */
  "folder.read": { params: FolderReadParams; result: FolderResult };
  /** Unpacks a tar archive from a stream into a sandbox's folder. */
  "folder.write": { params: FolderWriteParams; result: FolderResult };
  /** Saves a file of a sandbox's workspace as an artifact. */
  "artifact.publish": { params: ArtifactPublishParams; result: Artifact };
  /** Reads up to 512 KiB of an artifact, or any amount as a stream. */
  "artifact.read": { params: ArtifactReadParams; result: ArtifactReadResult };
  /** Lists the caller's artifacts. */
  "artifact.list": { params: Empty; result: ArtifactListResult };
  /** Deletes an artifact. */
  "artifact.delete": { params: ArtifactDeleteParams; result: Empty };
  /** Lists the questions that the caller may answer. `more` counts those that did not fit. */
  "approval.list": { params: Empty; result: ApprovalListResult };
  /** Answers one, with `approve` or `reject`. */
  "approval.answer": { params: ApprovalAnswerParams; result: Empty };
}

export interface DaemonMethods {
  /** Asks for approval. */
  "approval.request": { params: Approval; result: ApprovalRequestResult };
  /** Says that the question went to the profile's approvers. */
  "approval.pending": { params: ApprovalPendingParams; result: void };
  /** Brings live output. */
  "exec.output": { params: ExecOutputParams; result: void };
  /** Brings the socket of a stream. */
  "stream.open": { params: StreamOpenParams; result: void };
  /** Says how much of an image's layers has been unpacked. */
  "image.progress": { params: ImageProgressParams; result: void };
  /** Calls one of the client's tools. */
  "tool.call": { params: ToolCallParams; result: Json };
  /** Asks the client's model for its next reply. */
  "model.complete": { params: ModelCompleteParams; result: ModelCompleteResult };
  /** Reports a loop's progress. Which fields it has depends on its `type`. */
  "codeact.event": { params: CodeactEventParams; result: void };
}

// END GENERATED
