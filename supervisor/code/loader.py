"""Runs a caller's Python inside the sandbox, as __main__. channel.hpp has the messages.

It imports only what the interpreter has built in or has loaded already, since each other module would cost
milliseconds and could be shadowed by a file in the workspace.
"""

import sys

# That is this script's folder. The workspace takes its place only when the code runs.
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

import _ast
import _io
import _json
import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import builtins
import gc
import os
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

CHANNEL = 4
OWN_FILE = sys._getframe().f_code.co_filename
MAX_DEPTH = 50
IS_COROUTINE = 0x80
main = sys.modules["__main__"]


class ToolError(Exception):
    """A tool failed, or its call was refused. `tool` is its name."""

    __module__ = "builtins"
    tool = ""


def argument(value: "Any") -> object:
    """Only what has one obvious form. Any other text would pass for a string that the code meant."""
    if hasattr(type(value), "tolist"):
        return value.tolist()
    if hasattr(type(value), "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def encode(value: object) -> bytes:
    chunks = _json.make_encoder({}, argument, _json.encode_basestring, None, ":", ",", False, False, False)
    return "".join(chunks(value, 0)).encode()


class Decoding:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


scan: "Any" = _json.make_scanner(Decoding)  # type: ignore[arg-type]


def exact(value: "Any", depth: int = 0) -> object:
    """What JSON can carry unchanged stays as it is, and the rest becomes text."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if value is None or isinstance(value, (int, float)):
        fits = value is None or (
            value - value == 0 if isinstance(value, float) else -(2**63) <= value < 2**64
        )
        return value if fits else str(value)
    if isinstance(value, (list, tuple)):
        return [exact(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        # NumPy's arrays and numbers know their plain form.
        return exact(value.tolist() if hasattr(type(value), "tolist") else str(value), depth + 1)
    members = {exact(str(key)): exact(item, depth + 1) for key, item in value.items()}
    return members if len(members) == len(value) else exact(str(value))


class Channel:
    """Any thread may wait for a message. One of them reads for all, so that there is no thread of our own."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.ids = iter(range(1, sys.maxsize))
        self.writing = _thread.allocate_lock()
        self.reading = _thread.allocate_lock()
        self.unread = bytearray()
        self.arrived: dict[int, dict[str, Any]] = {}
        self.waiting: dict[int, _thread.LockType] = {}

    def send(self, message: object) -> None:
        rest = memoryview(encode(message) + b"\n")
        with self.writing:
            while rest:
                rest = rest[os.write(CHANNEL, rest) :]

    def receive(self, number: int) -> "dict[str, Any]":
        bell = self.waiting[number] = _thread.allocate_lock()
        try:
            while number not in self.arrived:
                if not self.reading.acquire(False):
                    bell.acquire()
                    continue
                try:
                    while number not in self.arrived:
                        self.read()
                finally:
                    self.reading.release()
                    for other in list(self.waiting):
                        self.ring(other)
            return self.arrived.pop(number)
        finally:
            del self.waiting[number]

    def read(self) -> None:
        more = os.read(CHANNEL, 65536)
        if not more:
            raise EOFError("the call has ended")
        self.unread += more
        if b"\n" in more:
            *lines, self.unread = self.unread.split(b"\n")
            for line in lines:
                message = parse(line)
                self.arrived[message["id"]] = message
                self.ring(message["id"])

    def ring(self, number: int) -> None:
        try:
            self.waiting[number].release()
        except (KeyError, RuntimeError):
            return  # It has stopped waiting, or has yet to start.


channel = Channel()


def tool_error(name: str, cause: object) -> ToolError:
    error = ToolError(f"{name}: {cause}")
    error.tool = name
    return error


def call_tool(name: str, arguments: "Any" = None, /, **keywords: object) -> object:
    """Calls a tool of the host's. `arguments` is a dict or its JSON text; keywords are laid over it."""
    if isinstance(arguments, str):
        text = arguments.strip()
        try:
            arguments, end = scan(text, 0)
        except Exception:
            end = -1
        if end != len(text):
            raise tool_error(name, "its arguments are a string that is not JSON: pass them by keyword")
    if arguments is not None and not hasattr(arguments, "keys"):
        raise tool_error(name, "its arguments must be a dict, keywords or a JSON object")
    if os.getpid() != channel.pid:
        raise tool_error(name, "tools can be called from threads, but not from a child process")
    number = next(channel.ids)
    try:
        channel.send({"id": number, "tool": name, "arguments": {**(arguments or {}), **keywords}})
    except (TypeError, ValueError) as error:
        raise tool_error(name, f"its arguments cannot be sent as JSON: {error}") from None
    reply = channel.receive(number)
    if "error" in reply:
        raise tool_error(name, reply["error"])
    return reply["result"]


def stub_for(name: str) -> "Callable[..., object]":
    def stub(arguments: object = None, /, **keywords: object) -> object:
        return call_tool(name, arguments, **keywords)

    stub.__name__ = stub.__qualname__ = name
    return stub


def own_import(name: str) -> "Any":
    """From the standard library, whatever the workspace holds."""
    path = sys.path[:]
    sys.path[:] = [folder for folder in path if folder]
    try:
        return __import__(name)
    finally:
        sys.path[:] = path


def statements(text: str, like: "Any", value: "Any" = None) -> "list[Any]":
    """At the place of `like`, with `value` for the argument of the first one's call."""
    tree: Any = compile(text, OWN_FILE, "exec", _ast.PyCF_ONLY_AST)
    body: list[Any] = tree.body
    pending = list(body)
    for node in pending:
        for name in node._attributes:
            setattr(node, name, getattr(like, name))
        for name in node._fields:
            field = getattr(node, name)
            pending += [
                part for part in (field if isinstance(field, list) else [field]) if isinstance(part, _ast.AST)
            ]
    if value is not None:
        body[0].value.args = [value]
    return body


def lower_returns(body: "list[Any]", in_loop: bool = False) -> bool:
    """Turns each return into a break, which leaves `with` and `try` as a return does.

    The code so stays a module. Returns whether there was one.
    """
    found = False
    lowered = []
    for node in body:
        if isinstance(node, _ast.Return):
            lowered += statements("__returned__.append(None)\nbreak", node, node.value)
            found = True
            continue
        if isinstance(node, (_ast.Break, _ast.Continue)) and not in_loop:
            raise SyntaxError(
                f"'{type(node).__name__.lower()}' outside loop", (Job.current.file, node.lineno, 1, None)
            )
        lowered.append(node)
        if isinstance(node, (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.ClassDef)):
            continue
        is_loop = isinstance(node, (_ast.For, _ast.AsyncFor, _ast.While))
        if lower_returns(getattr(node, "body", []), in_loop or is_loop):
            lowered += statements("if __returned__: break", node) if is_loop else []
            found = True
        clauses = [*getattr(node, "handlers", []), *getattr(node, "cases", [])]
        for block in (
            getattr(node, "orelse", []),
            getattr(node, "finalbody", []),
            *(each.body for each in clauses),
        ):
            found |= lower_returns(block, in_loop)
    body[:] = lowered
    return found


class Job:
    """One piece of code, and __main__'s loader, from which tracebacks and `inspect` get their lines."""

    current: "Job"
    notebook: "dict[str, Any] | None" = None
    """The globals of notebook.py, once a job has had outputs."""

    def __init__(self, message: "dict[str, Any]", file: str) -> None:
        self.source: str = message["code"].lstrip("\ufeff")
        self.wants_trailing: bool = message["trailing"]
        self.shows = "notebook" in message
        if self.shows and not Job.notebook:
            Job.notebook = {"__name__": "pinfold_notebook"}
            exec(compile(message["notebook"], OWN_FILE, "exec"), Job.notebook)
            Job.notebook["install"](channel.send, exact, own_import, lambda: Job.current.is_showing())
        self.file = file
        self.returned: list[object] = []
        self.trailing: list[object] = []
        self.rewritten: Any = None
        self.copy = ""
        self.running = False

    def is_showing(self) -> bool:
        return self.shows and self.running and os.getpid() == channel.pid

    def get_source(self, _name: str) -> str:
        return self.source

    def remember_lines(self) -> None:
        lines = [line + "\n" for line in self.source.replace("\r\n", "\n").split("\n")]
        own_import("linecache").cache[self.file] = (len(self.source), None, lines, self.file)

    def path(self) -> str:
        """A file from which multiprocessing's new interpreters can load __main__ again."""
        if not self.copy:
            text = self.source
            if self.rewritten:
                text = own_import("ast").unparse(self.rewritten)
                text = text.replace("\nwhile 'module':", "\n__returned__ = []\nwhile 'module':", 1)
            if hasattr(os, "memfd_create"):
                memory = os.memfd_create("code")
            else:  # As in conda's builds.
                with own_import("tempfile").TemporaryFile() as file:
                    memory = os.dup(file.fileno())
            os.write(memory, text.encode())
            self.copy = f"/proc/{os.getpid()}/fd/{memory}"
        return self.copy

    def parsed(self) -> "Any":
        try:
            return compile(self.source, self.file, "exec", _ast.PyCF_ONLY_AST)
        except SyntaxError as error:
            plain = self.shows and Job.notebook and Job.notebook["without_magic"](self.source, error.lineno)
            if not plain:
                raise
            self.source = plain
        return self.parsed()

    def compiled(self) -> "CodeType":
        tree = self.parsed()
        body = tree.body
        last: Any = body[-1].value if body and isinstance(body[-1], _ast.Expr) else None
        # A count of what was written is no answer.
        is_wanted = self.wants_trailing or (self.shows and not self.source.rstrip().endswith(";"))
        if is_wanted and last and getattr(getattr(last, "func", None), "attr", "") != "write":
            body[-1:] = statements("globals().get('__trailing__', []).append(None)", body[-1], body[-1].value)
            vars(main)["__trailing__"] = self.trailing
        # These must stay first, outside the loop that a return breaks out of.
        start = int(
            bool(body)
            and isinstance(getattr(body[0], "value", None), _ast.Constant)
            and isinstance(body[0], _ast.Expr)
        )
        while start < len(body) and getattr(body[start], "module", None) == "__future__":
            start += 1
        rest = body[start:]
        if "return" in self.source and lower_returns(rest):
            body[start:] = statements("pass\nwhile 'module': break", rest[0])
            body[-1].body[:0] = rest
            vars(builtins)["__returned__"] = self.returned
            self.rewritten = tree
        code: CodeType = compile(tree, self.file, "exec", _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        return code

    def execute(self) -> None:
        self.running = True
        try:
            code = self.compiled()
            coroutine = eval(code, vars(main))
            if code.co_flags & IS_COROUTINE:
                own_import("asyncio").run(coroutine)
            self.show(self.trailing)
        except Exception:
            self.show([])
            raise
        finally:
            self.running = False

    def show(self, trailing: "list[object]") -> None:
        if Job.notebook and self.is_showing():
            Job.notebook["end_cell"](trailing)

    def result(self) -> object:
        candidates = [*self.returned[-1:], vars(main).get("__codeact_result")]
        candidates += self.trailing if self.wants_trailing else []
        value = next((each for each in candidates if each is not None), None)
        getattr(sys, "set_int_max_str_digits", int)(0)
        try:
            return exact(value)
        except RecursionError:
            return exact(str(value))

    def report(self, error: BaseException) -> "dict[str, object]":
        """Prints the traceback, less our own frames, and returns the fields."""
        line = None
        trace = error.__traceback__
        while trace and not trace.tb_frame.f_code.co_filename.startswith("[code"):
            trace = trace.tb_next
        error.__traceback__ = trace
        while trace:
            line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == self.file else line
            trace = trace.tb_next
        if isinstance(error, SyntaxError) and error.filename == self.file:
            line = error.lineno
        try:
            self.remember_lines()
            self.print_traceback(error)
            message = str(error.msg if isinstance(error, SyntaxError) else error)
        except Exception:
            sys.__excepthook__(type(error), error, error.__traceback__)
            message = ""
        return {"type": type(error).__name__, "message": exact(message[:4000]), "line": line}

    @staticmethod
    def print_traceback(error: BaseException) -> None:
        if sys.excepthook is not sys.__excepthook__:
            sys.excepthook(type(error), error, error.__traceback__)
            return
        whole = own_import("traceback").TracebackException.from_exception(error)
        parts = [whole]
        for part in parts:
            part.stack[:] = [frame for frame in part.stack if frame.filename != OWN_FILE]
            parts += filter(
                None, [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or [])]
            )
        print("".join(whole.format()), end="", file=sys.stderr)


class Main(type(sys)):  # type: ignore[misc]
    @property
    def __file__(self) -> str:
        return Job.current.path()


def flush() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            getattr(stream, "flush", int)()
    except Exception:
        return False
    return True


def interrupt(_number: int, _frame: object) -> None:
    """At a context's deadline. One that comes just after the code has ended must not end the context."""
    if Job.current.running:
        raise KeyboardInterrupt


def run(message: "dict[str, Any]", count: int) -> None:
    job = Job.current = Job(message, "[code]" if count == 1 else f"[code {count}]")
    vars(main).pop("__codeact_result", None)
    vars(main).update({name: stub_for(name) for name in message["tools"] if name.isidentifier()})
    vars(main).update(callTool=call_tool, ToolError=ToolError, __loader__=job, __file__=job.file)
    if message["context"]:
        job.remember_lines()  # Later calls' tracebacks may pass through this one's functions.
        _signal.signal(_signal.SIGINT, interrupt)
    threads = _thread._count()
    done: dict[str, object] = {}
    result = None
    leaving: SystemExit | None = None
    try:
        try:
            job.execute()
        except SystemExit as error:
            leaving = error
        result = job.result()
    except BaseException as error:
        done["exception"] = job.report(error)
        leaving = None if message["context"] else SystemExit(1)
    if os.getpid() != channel.pid:
        raise leaving or SystemExit("exception" in done)  # The code forked, and this is its child.
    if message["context"] and not leaving:
        done.update(stays=True, busy=_thread._count() > threads, at=monotonic())
        flush()
    channel.send({"result": result})
    channel.send({"done": done})
    if leaving or not message["context"]:
        raise leaving or SystemExit


def is_plain_extension(name: str) -> bool:
    """Whether a C extension is known to write nothing when its objects are freed."""
    if name in getattr(sys, "stdlib_module_names", ()):
        return name not in ("_curses", "_dbm", "_gdbm", "_sqlite3", "_tkinter")
    # Some of their extensions go by a name outside the package.
    file = str(sys.modules[name].__file__)
    return any(f"-packages/{package}/" in file for package in ("numpy", "pandas", "scipy"))


def extensions_among(names: "set[str]") -> "list[str]":
    files = {name: getattr(sys.modules.get(name), "__file__", "") for name in names}
    return [name for name, file in files.items() if str(file).endswith(".so")]


def has_finalizers() -> bool:
    kinds = set(map(type, gc.get_objects())) - {_io.BytesIO, _io.StringIO}
    return any(hasattr(kind, "__del__") for kind in kinds)


class Ending:
    """Skips the interpreter's taking itself apart, if nobody could tell."""

    def __init__(self) -> None:
        self.known = set(sys.modules)
        self.last = next(reversed(sys.modules))
        self.can_skip = "_ctypes" not in sys.modules

    def accept_preloaded(self) -> None:
        extensions = extensions_among(set(sys.modules) - self.known)
        self.can_skip = self.can_skip and all(map(is_plain_extension, extensions)) and not has_finalizers()
        self.known = set(sys.modules)
        self.last = next(reversed(sys.modules))

    def has_new_module(self) -> bool:
        # To look at each name would copy every page of a template that holds one.
        return len(sys.modules) != len(self.known) or next(reversed(sys.modules)) is not self.last

    def leave_quickly(self, code: object) -> None:
        """It returns if somebody could tell."""
        if not self.can_skip or (code is not None and not isinstance(code, int)):
            return
        if "threading" in sys.modules:
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        # A C library may have work to do at exit, and so may an open file or any other object with a
        # finalizer. What the code froze itself is not among these.
        source = Job.current.source
        new = set(sys.modules) - self.known if self.has_new_module() else set()
        if "_ctypes" in new or extensions_among(new) or "freeze" in source or has_finalizers() or not flush():
            return
        status = (code or 0) & 0xFF
        # C's own exit flushes its files and runs its handlers. There may be some if the code can have
        # used a preloaded ctypes, or SciPy's Fortran.
        reaches_c = (
            new or "scipy" in sys.modules or any(word in source for word in ("ctypes", "exec", "eval"))
        )
        ctypes: Any = sys.modules.get("_ctypes")
        if ctypes and reaches_c:
            ctypes.call_function(ctypes.dlsym(ctypes.dlopen(None), "exit"), (status,))
        os._exit(status)


def parse(line: "bytes | bytearray") -> "Any":
    return scan(line.decode(), 0)[0]


def rehearse(ending: Ending) -> None:
    """Goes through the motions of a job, to no effect, so that the real one meets few page faults."""
    job = Job(parse(b'{"code": "a = str(1)", "trailing": false}'), "[code]")
    eval(job.compiled(), {})
    memoryview(encode({"result": exact(None), "done": {}}) + b"\n")
    ending.has_new_module()
    has_finalizers()
    flush()


def serve(ahead_source: str) -> None:
    mode, preload = sys.argv[1:2], sys.argv[2:]
    sys.argv[:] = ["-c"]
    ending = Ending()
    gc.freeze()  # So that only what the code makes need be looked at afterwards.
    if mode:
        ahead: dict[str, Any] = {}
        exec(compile(ahead_source, OWN_FILE, "exec"), ahead)
        ahead["start"](mode[0], preload, parse, ending.accept_preloaded, lambda: rehearse(ending))
        channel.pid = os.getpid()
    os.close(3)
    os.set_inheritable(CHANNEL, False)
    sys.path.insert(0, "")
    main.__class__ = Main
    code = None
    try:
        for count in range(1, sys.maxsize):
            run(channel.receive(0), count)
    except SystemExit as leaving:
        code = leaving.code
    ending.leave_quickly(code)
    # Or __main__ would outlast the last collection, and be emptied before its objects' finalizers ran.
    gc.unfreeze()
    del globals()["main"]
    raise SystemExit(code)


serve(globals().pop("AHEAD_SOURCE", ""))
