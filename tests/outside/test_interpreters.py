"""An interpreter that was started ahead, or from a template, must do what a cold one does."""

import os
import time
from pathlib import Path

import pytest
from person import USER, needs
from project_site import descendants, wait_for

# It is on standard error, so that each test has the code's output and result to itself.
SAY_ORIGIN = (
    "import os; os.write(2, b'T' if 'pinfold-template' in open('/proc/self/maps').read() else b'-')\n"
)
# Code that mentions these gets no preloads.
ENVIRON = "getattr(os, 'envi' 'ron')"
MODULES = "vars(__import__('sys'))['modules']"


class Jobs:
    """Runs code for one person, with a folder of modules that their profile can preload."""

    def __init__(self, site):
        self.site, self.count = site, 0
        self.library = site.person.folder / "library"
        self.library.mkdir()

    def serve(self, *preload, more="", options=(), **modules):
        for name, text in modules.items():
            (self.library / f"{name}.py").write_text(text)
        self.policy = (
            f'read_only_paths = ["{self.library}"]\nenv.set.PYTHONPATH = "{self.library}"\n'
            f"preload.python = {list(preload)}\n{more}"
        )
        self.site.serve(self.policy, *options)

    def run(self, code, wire=None, **more):
        params = {"code": code if "language" in more else SAY_ORIGIN + code, **more}
        return (wire or self.site.wire).call("exec", **{"workspace": str(self.site.project), **params})

    def cold(self, code, **more):
        """Another name for the interpreter is enough for that."""
        name = "/usr/bin/node" if more.get("language") == "javascript" else "/usr/bin/python3"
        result = self.run(code, interpreter=name, **more)
        assert result["stock"] != "interpreter"
        assert not is_from_template(result)
        return result

    def until(self, condition, code, **more):
        return wait_for(lambda: condition(result := self.run(code, **more)) and result)

    def warm(self, code, **more):
        return self.until(
            lambda result: result["stock"] == "interpreter" and is_from_template(result), code, **more
        )

    def ahead(self, code, **more):
        return self.until(lambda result: result["stock"] == "interpreter", code, **more)

    def templates(self):
        (supervisor,) = descendants(self.site.daemon.pid, "pinfold-supervisor")
        found = []
        for link in Path(f"/proc/{supervisor}/fd").iterdir():
            try:
                if "pinfold-template" in link.readlink().name:
                    found.append(link)
            except FileNotFoundError:
                continue
        return found


def is_from_template(result):
    return result["stderr"]["text"].startswith("T")


def outcome(result):
    return result["exit_code"], result["stdout"]["text"], result["stderr"]["text"][1:], result["result"]


@pytest.fixture
def jobs(own_site):
    made = Jobs(own_site)
    made.serve()
    return made


@pytest.fixture
def numpy_jobs(own_site):
    needs(own_site.person.spawn("python3", "-c", "import numpy").returncode == 0, "numpy")
    made = Jobs(own_site)
    made.serve("numpy")
    return made


AS_COLD = {
    "process": """import sys, signal, resource
status = [line for line in open('/proc/self/status') if line.startswith(
    ('Name', 'Umask', 'Uid', 'Gid', 'Groups', 'Threads', 'SigB', 'SigI', 'SigC', 'Cap', 'NoNew', 'Seccomp'))]
return [status, os.getcwd(), sorted(os.listdir()), sys.argv, sys.orig_argv[1:], sys.path, sorted(globals()),
    sorted(os.listdir('/proc/self/fd')), os.readlink('/proc/self/exe'), os.getsid(0) == os.getpid(),
    open('/proc/self/cmdline').read().split('\\0')[1:], open('/proc/self/limits').read(),
    [repr(signal.getsignal(number)) for number in range(1, 65)], repr(open), repr(os.stat), sys.flags]""",
    "modules": f"return sorted({MODULES})",
    "variables": f"""import subprocess
return [list({ENVIRON}.items()), subprocess.check_output('env', text=True),
    open('/proc/self/envi' 'ron').read()]""",
    "stdin": "import sys; return [sys.stdin.seekable(), sys.stdin.read()]",
    "signals": """import signal, time
signal.signal(signal.SIGALRM, lambda *_: print('rang')); signal.raise_signal(signal.SIGALRM)
try: os.kill(os.getpid(), signal.SIGINT); time.sleep(30)
except KeyboardInterrupt: print('interrupted')
os.kill(os.getpid(), 63)""",
    "stack": """import sys, json
sys.setrecursionlimit(100_000)
return len(str(json.loads('[' * 20_000 + ']' * 20_000)))""",
    "recursion": """def depth(n):
    try: return depth(n + 1)
    except RecursionError: return n
return depth(0)""",
    "heap": """for _ in range(3):
    blocks = [bytes(2000) for _ in range(20_000)]
    assert not any(map(any, blocks[::50]))
    blocks = [b'x' * size for size in range(1000, 9000)]
    del blocks
import sys
names = [sys.intern(str(number)) for number in range(200_000)]
return len(names)""",
    "threads": """import threading, ctypes, time
seen = []
threads = [threading.Thread(target=seen.append, args=[1]) for _ in range(8)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
os.sched_setaffinity(0, {core := max(os.sched_getaffinity(0))})
return [seen, threading.main_thread().native_id == os.getpid(), ctypes.CDLL(None).sched_getcpu() == core,
    time.clock_gettime(time.pthread_getcpuclockid(threading.get_ident())) > 0]""",
    "clocks": """import time, subprocess
return [abs(time.time() - int(subprocess.check_output(['date', '+%s']))) < 60, time.process_time() < 5]""",
    "children": """import multiprocessing
if __name__ == '__main__':
    for way in ('fork', 'spawn'):
        with multiprocessing.get_context(way).Pool(1) as pool: print(pool.map(abs, [-1, -2]))""",
    "extensions": """import sqlite3, ssl, decimal
return [sqlite3.connect(':memory:').execute('select 1').fetchall(),
    len(ssl.RAND_bytes(4)), decimal.Decimal(1) / 3]""",
    "failure": "1 / 0",
}


def test_a_job_from_a_template_is_as_a_cold_one(jobs):
    for more in ({}, {"stdin": "in", "env": {"ZED": "é=", "A": "", "USER": "other", "TZ": "Asia/Tokyo"}}):
        for name, code in AS_COLD.items():
            cold = jobs.cold(code, **more)
            assert (cold["exit_code"] == 0) == (name not in ("signals", "failure")), cold["body"]
            assert outcome(jobs.warm(code, **more)) == outcome(cold), name


def test_a_request_with_a_cwd_resumes_there(jobs):
    jobs.site.shell("mkdir sub; echo 'value = 3' >sub/near.py")
    result = jobs.until(is_from_template, "import near; return [os.getcwd(), near.value]", cwd="sub")
    assert result["result"] == [jobs.cold("return os.getcwd()", cwd="sub")["result"], 3]


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_each_request_has_its_own_variables_and_is_still_warm(jobs, language):
    more = {"language": language}
    code = {
        "python": f"import os, subprocess; return [list({ENVIRON}), subprocess.getoutput('env')]",
        "javascript": "return [Object.keys(process.env), require('child_process').execFileSync('env') + '']",
    }[language]

    def with_new_variables():
        jobs.count += 1
        env = {f"JOB_{jobs.count}": "1", "LOGNAME": str(jobs.count)}
        result = jobs.run(code, env=env, **more)
        assert result["result"] == jobs.cold(code, env=env, **more)["result"]
        return result["stock"] == "interpreter"

    for _ in range(3):
        wait_for(with_new_variables)


def test_variables_that_are_read_at_the_start_take_effect(jobs):
    code = "import sys, time, locale as l; return [time.tzname, l.setlocale(l.LC_CTYPE), sys.flags.optimize]"
    usual = jobs.warm(code)["result"]
    for env in ({"TZ": "XYZ-3"}, {"LC_ALL": "C"}, {"PYTHONOPTIMIZE": "1"}):
        cold = jobs.cold(code, env=env)["result"]
        assert cold != usual
        assert [jobs.run(code, env=env)["result"] for _ in range(6)] == [cold] * 6


@pytest.mark.parametrize(
    ("text", "change"),
    [
        ("value = os.environ.get('KNOB')", {"env": {"KNOB": "1"}}),
        ("value = [name for name in os.environ if 'KNOB' in name]", {"env": {"KNOB": "1"}}),
        ("value = os.path.exists('settings')", {"script": "touch settings"}),
        ("value = 1", {"script": "echo 'value = 2' >early.py"}),
        ("value = os.getcwd()", {"script": "mkdir sub", "cwd": "sub"}),
    ],
    ids=["variable", "all-variables", "file", "shadow", "folder"],
)
def test_a_preloaded_module_gives_way_when_it_would_have_seen_something_else(jobs, text, change):
    jobs.serve("early", early=f"import os\n{text}")
    code = f"before = 'early' in {MODULES}; import early; return [before, early.value]"
    before, usual = jobs.warm(code, workspace=None)["result"]
    assert before
    more = {name: value for name, value in change.items() if name != "script"}
    jobs.site.shell(change.get("script", ":"))
    cold = jobs.cold(code, **more)["result"]
    assert cold[1] != usual
    assert [jobs.run(code, **more)["result"] for _ in range(3)] == [cold] * 3


def test_a_variable_that_no_preloaded_module_read_leaves_it_preloaded(jobs):
    jobs.serve("early", early="import os; os.environ.get('KNOB'); os.environ['ADDED'] = '1'")
    code = f"before = 'early' in {MODULES}; import early; return [before, list({ENVIRON}.items())]"
    cold = jobs.cold(code, env={"OTHER": "1"})["result"]
    assert jobs.warm(code, env={"OTHER": "1"})["result"] == [True, cold[1]]


def test_a_preloaded_node_module_is_loaded_again_if_it_read_a_variable_of_the_request(jobs):
    (jobs.library / "early.js").write_text("module.exports = process.env.KNOB ?? 'unset'")
    jobs.serve(more=f'preload.javascript = ["early"]\nenv.set.NODE_PATH = "{jobs.library}"')
    code = "return [Object.keys(require.cache).length, require('early')]"
    assert jobs.ahead(code, language="javascript", env={"OTHER": "1"})["result"] == [1, "unset"]
    assert jobs.ahead(code, language="javascript", env={"KNOB": "1"})["result"] == [0, "1"]


def test_a_template_is_made_anew_when_a_module_has_changed(jobs):
    jobs.serve("early", early="value = 1")
    code = "import early; return early.value"
    assert jobs.warm(code)["result"] == 1
    # In place, so that its folder does not change.
    (jobs.library / "early.py").write_text("value = 22")
    assert jobs.run(code, cwd=".")["result"] == 22
    jobs.until(lambda result: is_from_template(result) and result["result"] == 22, code)


def test_a_template_is_made_anew_when_a_library_has_changed(jobs):
    library = jobs.library / "libz.so"
    library.write_bytes(next(Path("/usr/lib").glob("*/libz.so.1")).read_bytes())
    jobs.serve("early", early=f"import ctypes; ctypes.CDLL('{library}')")
    code = "import early; return hash('x')"
    first = jobs.warm(code)["result"]
    library.touch()
    assert not is_from_template(jobs.run(code, cwd="."))
    jobs.until(lambda result: is_from_template(result) and result["result"] != first, code)


def test_each_job_has_random_numbers_of_its_own(jobs):
    jobs.serve("random", "ssl", "multiprocessing", "early", early="import ssl; ssl.RAND_bytes(1)")
    code = f"""assert 'early' in {MODULES}
import random, ssl, multiprocessing
assert multiprocessing.process.ORIGINAL_DIR == os.getcwd()
return [random.random(), ssl.RAND_bytes(8).hex(), multiprocessing.current_process().authkey.hex()]"""
    results = [jobs.warm(code)["result"] for _ in range(3)]
    assert [len(set(column)) for column in zip(*results, strict=True)] == [3, 3, 3]


def test_numpy_is_as_in_a_cold_start(numpy_jobs):
    jobs = numpy_jobs
    drawn = f"assert 'numpy' in {MODULES}; import numpy; return numpy.random.rand()"
    assert len({jobs.warm(drawn)["result"] for _ in range(3)}) == 3
    code = """import numpy
numpy.random.seed(1); matrix = numpy.random.rand(400, 400)
return [(matrix @ matrix).sum(), numpy.linalg.det(matrix[:5, :5]), len(os.listdir('/proc/self/task'))]"""
    for more in ({}, {"env": {"OPENBLAS_NUM_THREADS": "1"}}, {"limits": {"cpus": 1}}):
        if jobs.site.server == 0 or "limits" not in more:
            assert outcome(jobs.warm(code, **more)) == outcome(jobs.cold(code, **more))


@pytest.mark.parametrize(
    "code",
    [
        "numpy.frombuffer(b'kept', 'u1').tofile('out')",
        "file = open('out', 'wb'); numpy.frombuffer(b'kept', 'u1').tofile(file)",
        "file = open('out', 'w'); file.write('kept')",
        "array = numpy.memmap('out', 'u1', 'w+', shape=4); array[:] = list(b'kept')",
        "import ctypes as c; l = c.CDLL(None); l.fopen.restype = c.c_void_p\n"
        "l.fputs(b'kept', c.c_void_p(l.fopen(b'out', b'w')))",
    ],
    ids=["tofile", "tofile-open", "file", "memmap", "c-file"],
)
def test_what_a_job_with_numpy_left_unflushed_is_written(numpy_jobs, code):
    out = numpy_jobs.site.project / "out"

    def run_anew():
        out.unlink(missing_ok=True)
        return numpy_jobs.run(f"import numpy\n{code}")

    # Any one request may find the stock empty.
    wait_for(lambda: is_from_template(run_anew()))
    assert out.read_text() == "kept"


def test_memory_that_a_module_mapped_is_still_anonymous(jobs):
    text = "import mmap; area = mmap.mmap(-1, 8192, mmap.MAP_PRIVATE); area[:] = b'x' * 8192"
    jobs.serve("early", early=text)
    code = """import early, mmap
early.area.resize(1 << 20); early.area.madvise(mmap.MADV_DONTNEED, 0, 4096)
return [early.area[0], early.area[4096], early.area[8192], early.area[-1]]"""
    assert jobs.warm(code)["result"] == [0, ord("x"), 0, 0]


@pytest.mark.parametrize(
    "text",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        "file = open('/dev/null')",
        "import mmap; area = mmap.mmap(-1, 4096)",
        "import signal; signal.alarm(999)",
        "print('hello')",
        "open('/tmp/made', 'w').close()",
        "os.umask(0o077)",
        "token = os.urandom(8)",
        "import random; random.seed(1)",
        "import random; own = random.Random()",
    ],
    ids=lambda text: text[-24:],
)
def test_a_module_whose_import_cannot_be_saved_is_only_started_ahead(shared_site, text):
    jobs = Jobs(shared_site)
    jobs.serve("early", "plain", early=f"import os\n{text}", plain="")
    for _ in range(2):
        jobs.run("import early")
    # A caller's templates are made one at a time, so the first has been tried by now.
    jobs.warm("import plain")
    assert not is_from_template(jobs.run("import early", cwd="."))
    assert jobs.ahead(f"return 'early' in {MODULES}")["result"]


def test_a_module_that_draws_from_numpys_generator_draws_anew_for_each_job(numpy_jobs):
    jobs = numpy_jobs
    jobs.serve("early", "numpy", early="import numpy; value = numpy.random.rand()")
    for _ in range(2):
        jobs.run("import early")
    jobs.warm("import numpy")
    assert len({jobs.run("import early; return early.value", cwd=".")["result"] for _ in range(3)}) == 3


def test_a_seed_that_sitecustomize_set_holds_in_each_job(jobs):
    jobs.serve(sitecustomize="import random; random.seed(1)")
    code = "import random; return random.random()"
    expected = jobs.cold(code)["result"]
    for _ in range(10):
        time.sleep(0.1)
        assert jobs.run(code)["result"] == expected


def test_an_editable_install_in_the_workspace_is_found(jobs):
    site = jobs.site
    venv = site.person.home / "venv"
    site.shell(f"""python3 -m venv --without-pip {venv}; mkdir src; echo 'value = 7' >src/own.py
        cd {venv}/lib/python*/site-packages; echo {site.project}/src >own.pth""")
    site.serve(f'read_only_paths = ["{venv}"]\ninterpreters.python = "{venv}/bin/python"')
    jobs.warm("pass", workspace=str(jobs.library))
    assert jobs.ahead("import own; return own.value")["result"] == 7


def test_a_waiting_interpreter_gets_the_cores_of_its_request(shared_site):
    needs(len(os.sched_getaffinity(0)) > 1, "two cores")
    jobs, code = Jobs(shared_site), "return len(os.sched_getaffinity(0))"
    for first, second in ((1, 2), (2, 1)):
        jobs.serve()
        assert jobs.ahead(code, limits={"cpus": first})["result"] == first
        assert jobs.ahead(code, limits={"cpus": second})["result"] == second


def test_code_for_which_no_interpreter_waits_still_gets_a_spare(jobs):
    zones = (f"XYZ-{minutes // 60}:{minutes % 60}" for minutes in range(30))
    assert "sandbox" in [jobs.run("pass", env={"TZ": zone})["stock"] for zone in zones]


def test_a_job_cannot_change_the_next_ones_template(jobs):
    code = """import builtins, ctypes
before = [hasattr(builtins, 'mark'), len.__doc__, ctypes.string_at(256 << 30, 4).hex()]
builtins.mark = 1
with open('/proc/self/mem', 'r+b', buffering=0) as memory:
    memory.seek(256 << 30); memory.write(b'gone')
assert ctypes.string_at(256 << 30, 4) == b'gone'
held = [fd for fd in range(99) if 'template' in os.path.realpath(f'/proc/self/fd/{fd}')]
return [before, held, hash('x')]"""
    first = jobs.warm(code)["result"]
    assert first[1] == []
    assert jobs.warm(code)["result"] == first
    (template,) = jobs.templates()
    with template.open("r+b", buffering=0) as file:
        assert file.read(4) == b"\x7fELF"
        for change in (lambda: file.write(b"x"), lambda: file.truncate(0), lambda: file.truncate(1 << 30)):
            with pytest.raises(PermissionError):
                change()


def test_callers_and_profiles_never_share_a_template(shared_site):
    jobs, other = Jobs(shared_site), USER + 1
    jobs.serve(more=f'[profiles.q]\ncallers = [{USER}, {other}]\nexecute = "allow"')
    shared_site.wire.decision = None
    kinds = [{"profile": "p"}, {"profile": "q"}, {"profile": "q", "wire": shared_site.connect(other)}]
    seeds = [
        [jobs.warm("return hash('x')", workspace=None, **kind)["result"] for _ in range(2)] for kind in kinds
    ]
    assert all(first == second for first, second in seeds)
    assert len({first for first, _ in seeds}) == len(kinds)


def test_templates_go_at_a_reload_and_when_idle_and_need_a_stock(jobs):
    first = jobs.warm("return hash('x')")["result"]
    jobs.site.reload(jobs.policy + "\n# changed")
    assert jobs.templates() == []
    assert jobs.warm("return hash('x')")["result"] != first

    jobs.serve(options=["--stock-expiry", "2s"])
    jobs.warm("pass")
    wait_for(lambda: not jobs.templates())

    jobs.serve(options=["--stock", "0"])
    for _ in range(10):
        assert not is_from_template(jobs.run("pass"))
        assert jobs.templates() == []


def test_a_callers_templates_are_bounded(shared_site):
    jobs, most = Jobs(shared_site), 8
    jobs.serve()
    for zone in range(most + 2):
        jobs.until(is_from_template, "pass", cwd=".", env={"TZ": f"XYZ-{zone}"})
    wait_for(lambda: len(jobs.templates()) == most)


def test_a_waiting_interpreter_is_replaced_if_a_disk_has_too_little_room_for_it(shared_site):
    jobs = Jobs(shared_site)
    room = os.statvfs(shared_site.project)
    floor = room.f_bavail * room.f_frsize - (4 << 30)
    needs(floor > 0, "4 GiB of disk")
    jobs.serve(options=["--min-free", str(floor)])
    code = "return [line for line in open('/proc/self/status') if line.startswith('Seccomp')]"
    braked = jobs.cold(code)["result"]
    for _ in range(3):
        time.sleep(0.1)
        assert jobs.until(lambda result: result["stock"], code)["result"] == braked
    jobs.serve()
    assert jobs.warm(code)["result"] != braked
