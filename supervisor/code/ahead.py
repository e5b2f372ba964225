"""The part of the loader for a Python that starts before its request, or from a template.

It preloads modules, and notes what they ask of their surroundings. When the request's folder and variables
come it takes them on, or replaces the process with a cold start if that would have gone otherwise. Like
loader.py, it imports only what is built in or loaded already.
"""

import _signal  # type: ignore[import-not-found]
import builtins
import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, NoReturn

SCRIPT = 3
CHANNEL = 4
IMAGE = 5
# resumer/image.hpp says what it does.
RESUMER_SIGNAL = 63
LENGTH_DIGITS = 8
REHEARSALS = 10
COLD_ARGUMENTS = ["-u", "-X", "utf8", "/dev/fd/3"]
variables: "Any" = os.environ
# To free these would copy the template's pages that hold them.
kept: "list[object]" = []


class Spy:
    """Stands in for a built-in function during the preload, and passes for it in sets of functions."""

    def __init__(self, real: "Any", note: "Callable[[Any], object]") -> None:
        self.real = real
        self.note: Callable[[Any], object] | None = note

    def __call__(self, *arguments: object, **keywords: object) -> object:
        if self.note:
            self.note(arguments[0] if arguments else keywords.get("path", keywords.get("file", ".")))
        return self.real(*arguments, **keywords)

    def __getattr__(self, name: str) -> object:
        return getattr(self.real, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.real

    def __hash__(self) -> int:
        return hash(self.real)


class WatchedVariables(dict):  # type: ignore[type-arg]
    """Takes the place of the dictionary inside os.environ."""

    preload: "Preload"

    def __getitem__(self, name: bytes) -> object:
        self.preload.names.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> "Iterator[bytes]":
        self.preload.saw_all_variables = True
        return super().__iter__()


def version_of(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_ino, status.st_ctime_ns


def state_of(path: str, listed: bool) -> object:
    try:
        return sorted(os.listdir(path)) if listed else os.access(path, os.F_OK)
    except OSError:
        return False


def site_files() -> "list[tuple[str, bytes]]":
    """The .pth files and sitecustomize, which have had their effect already, with their content."""
    paths = [getattr(sys.modules.get(name), "__file__", "") for name in ("sitecustomize", "usercustomize")]
    for folder in sys.path:
        if folder.endswith("-packages") and os.path.isdir(folder):
            paths += [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".pth")]
    files = []
    for path in paths:
        if path and os.access(path, os.R_OK) and os.path.isfile(path):
            with open(path, "rb") as file:
                files.append((path, file.read()))
    return files


def folders_left_out(files: "list[tuple[str, bytes]]") -> "list[str]":
    """Those that .pth files name and that are not there, as an editable install's is before the workspace."""
    named = [
        os.path.join(os.path.dirname(path), os.fsdecode(line.rstrip()))
        for path, text in files
        if path.endswith(".pth")
        for line in text.lstrip(b"\xef\xbb\xbf").splitlines()
        if line.strip() and not line.startswith((b"#", b"import ", b"import\t"))
    ]
    return [os.path.abspath(folder) for folder in named if not os.path.exists(folder)]


def module_being_imported() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


class Preload:
    """Imports modules, and keeps all that would tell this from importing them at the request."""

    def __init__(self, modules: "list[str]") -> None:
        self.began = time.time_ns()
        self.first_variables: dict[bytes, bytes] = dict(variables._data)
        files = site_files()
        # Any word that their code quotes may be a variable that it read.
        self.names = {word for _path, text in files for word in text.replace(b"'", b'"').split(b'"')}
        self.saw_all_variables = False
        self.folder = ""
        self.own_folders = tuple(
            f"{folder}/" for folder in (os.getcwd(), os.environ.get("HOME"), "/tmp", "/var/tmp", "/dev/shm")
        )
        # For each path in those that was looked at, and whether it was listed: how it was at first.
        self.first_states: dict[tuple[str, bool], object] = {
            (folder, False): False for folder in folders_left_out(files)
        }
        # The modules that asked for randomness, or for the process's id, as they were imported.
        self.unique_to_process: set[str] = set()
        self.random_state: object = None
        # Then nothing shows whether it was seeded, or who draws from the system through it.
        self.site_imported_random = "random" in sys.modules

        site: Any = sys.modules.get("site")
        self.installed = [sys.executable, *sys.path, getattr(site, "USER_SITE", None) or ""]
        self.installation = list(map(version_of, self.installed))
        before = set(sys.modules)
        self.failed = bool(modules) and not self.import_watched(modules)
        self.loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        self.states = {key: state_of(*key) for key in self.first_states}

    def import_watched(self, modules: "list[str]") -> bool:
        notes: list[tuple[Any, str, Callable[[Any], object]]] = [
            (os, "putenv unsetenv", lambda name: self.names.add(os.fsencode(name))),
            (os, "getcwd getcwdb", self.note_folder),
            (os, "access lstat mkdir open stat", self.note_path),
            (os, "listdir scandir", lambda path: self.note_path(path, listed=True)),
            (os, "getpid getrandom urandom", self.note_unique),
            (os, "register_at_fork", self.note_random_state),
            (builtins, "open", self.note_path),
            (sys.modules.get("io") or sys.modules["_io"], "open", self.note_path),
        ]
        spies = []
        for module, names, note in notes:
            for name in filter(vars(module).__contains__, names.split()):
                spies.append(Spy(getattr(module, name), note))
                setattr(module, name, spies[-1])
        watched = WatchedVariables(variables._data)
        watched.preload = self
        variables._data = vars(os.environb)["_data"] = watched
        try:
            for name in modules:
                __import__(name)
        except Exception:
            return False
        finally:
            variables._data = vars(os.environb)["_data"] = dict(watched.items())
            for spy in spies:
                spy.note = None
            for module in list(sys.modules.values()):
                members = object.__getattribute__(module, "__dict__") if isinstance(module, type(sys)) else {}
                members.update({name: each.real for name, each in members.items() if type(each) is Spy})
        return True

    def note_folder(self, _argument: object) -> None:
        # What that module keeps of it is put right in `await_request`.
        if module_being_imported() != "multiprocessing.process":
            self.folder = sys.modules["posix"].getcwd()

    def note_path(self, path: "Any", listed: bool = False) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        key = os.fsdecode(path), listed
        is_own = not key[0].startswith("/") or f"{key[0]}/".startswith(self.own_folders)
        if is_own and key not in self.first_states:
            self.first_states[key] = None  # Looking at it comes back here.
            self.first_states[key] = state_of(*key)

    def note_unique(self, _argument: object) -> None:
        self.unique_to_process.add(module_being_imported())

    def note_random_state(self, _argument: object) -> None:
        """The last thing that `random` does on import is to ask to be seeded after each fork."""
        if self.random_state is None and hasattr(sys.modules.get("random"), "getstate"):
            self.random_state = sys.modules["random"].getstate()

    def is_installed_as_before(self) -> bool:
        return list(map(version_of, self.installed)) == self.installation

    def fits(self, given: "dict[bytes, bytes]") -> bool:
        """Whether the imports would have gone the same in this folder, with the request's variables."""
        for name, value in given.items():
            if (self.saw_all_variables or name in self.names) and self.first_variables.get(name) != value:
                return False
        if self.failed or (self.folder and self.folder != os.getcwd()):
            return False
        if self.loaded and any(name.partition(".")[0] in self.loaded for name in os.listdir()):
            return False
        return all(state_of(*key) == state for key, state in self.states.items())


def start_cold(env: "dict[bytes, bytes]", arguments: "list[str]") -> "NoReturn":
    name = getattr(sys, "orig_argv", [sys.executable])[0]
    os.execve(sys.executable, [name, *COLD_ARGUMENTS, *arguments], env)


def read_exactly(count: int) -> bytes:
    data = b""
    while len(data) < count:
        more = os.read(CHANNEL, count - len(data))
        if not more:
            os._exit(1)
        data += more
    return data


def take_variables(given: "dict[bytes, bytes]", first: "dict[bytes, bytes]") -> None:
    """In the order of a cold start, where the request's come first."""
    data = variables._data
    late = {name: value for name, value in given.items() if first.get(name) != value}
    # Of those that the process started with, a preloaded module may have changed or removed some.
    whole = {**{name: b"" for name in given if name in data or name in late}, **data, **late}
    for name in data:
        os.unsetenv(name)
    data.clear()
    for name, value in whole.items():
        os.putenv(name, value)
    data.update(whole)


def show_variables(env: "dict[bytes, bytes]") -> None:
    """Has the resumer point /proc/self/environ at them."""
    text = b"".join([name + b"=" + value + b"\0" for name, value in env.items()])
    os.lseek(SCRIPT, id(text) + bytes.__basicsize__ - 1, os.SEEK_SET)
    os.kill(os.getpid(), RESUMER_SIGNAL)
    # Python took the resumer's handler, which it found at its start, for a foreign one.
    _signal.signal(RESUMER_SIGNAL, _signal.SIG_DFL)


def report_stale() -> None:
    os.write(CHANNEL, b'{"stale":true}\n')


def await_request(preload: Preload, parse: "Callable[[bytes], Any]", is_resumed: bool) -> None:
    settings = parse(read_exactly(int(read_exactly(LENGTH_DIGITS))))
    given = {name.encode(): value.encode() for name, value in settings["env"]}
    env = {**given, **preload.first_variables, **given}
    try:
        # Entering it anew gets onto whatever has been mounted there since.
        os.chdir(settings["folder"] or os.getcwd())
    except OSError:
        os.chdir("/workspace")
    # The request's limits may have moved init to other cores.
    os.sched_setaffinity(0, os.sched_getaffinity(1))
    if not preload.is_installed_as_before():
        if is_resumed:
            report_stale()
        start_cold(env, [])
    try:
        if not preload.fits(given):
            start_cold(env, [])
    except OSError:
        start_cold(env, [])
    if "multiprocessing.process" in sys.modules:
        vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = os.getcwd()
    if given:
        take_variables(given, preload.first_variables)
    if is_resumed:
        show_variables(env)


def is_untouched(numpy: "Any", generator: "Any") -> bool:
    """Whether nobody has seeded numpy's global generator, or drawn from it."""
    if generator._seed_seq is None:
        return False
    now, new = (each.state["state"] for each in (generator, numpy.MT19937(generator._seed_seq)))
    return bool(now["pos"] == new["pos"] and (now["key"] == new["key"]).all())


def has_fixed_randomness(preload: Preload) -> bool:
    """Whether the imports left a random state or value that `renew_process` would not make as they did."""
    renewed = {"numpy.random", "numpy.random._pickle", "multiprocessing.process"}
    random: Any = sys.modules.get("random")
    numpy: Any = sys.modules.get("numpy.random")
    if preload.site_imported_random or preload.unique_to_process - renewed:
        return True
    if numpy and not is_untouched(numpy, numpy.mtrand._rand._bit_generator):
        return True
    return bool(random) and (
        random.getstate() != preload.random_state
        or any(
            issubclass(type(each), random.Random) and type(each) is not random.SystemRandom
            for each in gc.get_objects()
            if each is not random._inst
        )
    )


def renew_process() -> None:
    """What each process must have of its own, beyond what Python's hooks see to after a fork."""
    modules: Any = sys.modules
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if "_ssl" in modules:
        # OpenSSL notices a fork by the process's id, which is the same in every sandbox.
        modules["_ssl"].RAND_add(os.urandom(32), 32)
    if "threading" in modules:
        modules["threading"].main_thread()._native_id = os.getpid()
    if "multiprocessing.process" in modules:
        modules["multiprocessing.process"].current_process().authkey = os.urandom(32)


def has_children() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def has_timers() -> bool:
    with open("/proc/self/timers", "rb") as timers:
        kinds = (_signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF)
        return bool(timers.read()) or any(_signal.getitimer(kind)[0] for kind in kinds)


def can_be_saved(preload: Preload) -> bool:
    """The resumer looks at the rest. Listing the descriptors takes one more."""
    return not (
        preload.failed
        or preload.states != preload.first_states
        or len(os.listdir("/proc/self/fd")) != IMAGE + 2
        or has_children()
        or has_timers()
        or has_fixed_randomness(preload)
    )


def version_of_all(files: str) -> int:
    return hash(tuple(map(version_of, files.split("\0"))))


def make_template(preload: Preload, modules: "list[str]", rehearse: "Callable[[], None]") -> None:
    """Returns only in a process that has been resumed from it."""
    gc.unfreeze()  # Frozen objects cannot be looked through.
    if not can_be_saved(preload):
        os._exit(1)
    gc.freeze()
    sources = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [path for path in sources if isinstance(path, str) and not path.startswith("/dev/")]
    files = "\0".join(paths)
    version = version_of_all(files)
    if any(os.stat(path).st_ctime_ns >= preload.began for path in paths if os.path.exists(path)):
        os._exit(1)
    # Python rewrites code that has run a few times, which is better done once than in each copy.
    for _ in range(REHEARSALS):
        rehearse()
    gc.collect()
    kept.extend([preload, paths, sources])
    gc.freeze()

    child = os.fork()
    if child:
        if os.waitpid(child, 0)[1] != 0 or len(os.listdir("/proc/self/task")) > 1:
            os._exit(1)
        # The supervisor keeps the template only if this first resume runs its code.
        start_cold({**preload.first_variables, b"LD_AUDIT": b"/dev/fd/%d" % IMAGE}, ["ahead"])
    if version_of_all(files) != version:
        report_stale()
        start_cold(preload.first_variables, ["ahead", *modules])
    renew_process()


def start(
    mode: str,
    modules: "list[str]",
    parse: "Callable[[bytes], Any]",
    on_preloaded: "Callable[[], None]",
    rehearse_job: "Callable[[], None]",
) -> None:
    """Returns when the request has come."""
    if hasattr(sys, "orig_argv"):
        del sys.orig_argv[1 + len(COLD_ARGUMENTS) :]
    unsaved = [True] if mode == "template" else []

    def save() -> None:
        if unsaved and unsaved.pop():
            os.kill(os.getpid(), RESUMER_SIGNAL)

    def rehearse() -> None:
        parse(b'{"folder": "", "env": [["A", "1"]]}')
        preload.is_installed_as_before()
        take_variables({}, preload.first_variables)
        rehearse_job()

    if unsaved:
        # The process is saved in the middle of a fork. Libraries such as OpenBLAS have then stopped their
        # threads, and the hooks that modules register after this one run at each resume.
        os.register_at_fork(after_in_child=save)
    preload = Preload(modules)
    on_preloaded()
    gc.freeze()
    if unsaved:
        make_template(preload, modules, rehearse)
        rehearse()
    await_request(preload, parse, is_resumed=mode == "template")
