"""The unmodified `e2b-code-interpreter` package's everyday calls."""

import base64

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox
from gateway_rig import Gateway, log_of
from support import short_folder


@pytest.fixture(scope="module")
def at():
    with short_folder() as folder, Gateway(folder) as gateway:
        yield gateway.options()


@pytest.fixture
def sbx(at):
    with Sandbox.create(**at) as made:
        yield made


def test_code_keeps_its_variables_and_streams_its_output(sbx):
    seen = []
    sbx.run_code("import os, sys; x = 6")
    run = sbx.run_code("print(os.getcwd()); print('warn', file=sys.stderr); x * 7", on_stdout=seen.append)
    assert (run.text, run.error, run.execution_count) == ("42", None, 2)
    assert ("".join(run.logs.stdout), "".join(run.logs.stderr)) == ("/home/user\n", "warn\n")
    assert "".join(message.line for message in seen) == "/home/user\n"
    assert sbx.run_code("const a = [1, 2]; a.map((n) => n * 2)", language="js").text == "[ 2, 4 ]"
    assert "".join(sbx.run_code("!echo shell").logs.stdout) == "shell\n"


@pytest.mark.parametrize(
    ("language", "code", "name"),
    [
        ("python", "1 / 0", "ZeroDivisionError"),
        ("python", "x = (", "SyntaxError"),
        ("js", "null.a", "TypeError"),
    ],
)
def test_an_exception_is_the_error_and_not_stderr(sbx, language, code, name):
    run = sbx.run_code(code, language=language)
    assert (run.error.name, run.logs.stderr) == (name, [])
    assert name in run.error.traceback


def test_tables_and_figures_are_rich_results(sbx, client):
    before = client.list_artifacts()
    [table] = sbx.run_code("import pandas as pd\npd.DataFrame({'a': [1, 2], 'b': ['<x>', None]})").results
    assert table.data == {"a": [1, 2], "b": ["<x>", None]} and "<td>&lt;x&gt;</td>" in table.html
    [long] = sbx.run_code("pd.DataFrame({'a': range(500)})").results
    assert long.data is None and "100 of 500 rows" in long.html
    noise = "plt.figure(dpi=200); plt.imshow(numpy.random.rand(900, 900, 3))"
    run = sbx.run_code(
        f"import matplotlib.pyplot as plt, numpy\nplt.plot([1, 2]); plt.show()\n{noise}; plt.show()"
    )
    pictures = [base64.b64decode(result.png) for result in run.results]
    assert [picture[:4] for picture in pictures] == [b"\x89PNG"] * 2 and len(pictures[1]) > 256 << 10
    assert sbx.run_code("'a' * 100_000").text == repr("a" * 100_000)
    assert client.list_artifacts() == before


def test_contexts_are_apart_and_can_be_restarted(sbx):
    other = sbx.create_code_context(cwd="/tmp")
    sbx.run_code("x = 1")
    assert sbx.run_code("x", context=other).error.name == "NameError"
    assert sbx.run_code("import os; y = 2; os.getcwd()", context=other).text == "'/tmp'"
    sbx.restart_code_context(other)
    again = sbx.run_code("y", context=other)
    assert (again.error.name, again.logs.stderr) == ("NameError", [])
    assert other.id in [each.id for each in sbx.list_code_contexts()]
    sbx.remove_code_context(other)
    with pytest.raises(e2b.NotFoundException):
        sbx.run_code("1", context=other)
    with pytest.raises(e2b.SandboxException, match="does not serve the language 'r'"):
        sbx.run_code("1", language="r")
    with pytest.raises(e2b.SandboxException, match="absent"):
        sbx.create_code_context(cwd="/absent")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import os; print(os.getenv('A'), os.getenv('B', 'undefined'))"),
        ("js", "console.log(process.env.A, process.env.B)"),
    ],
)
def test_one_runs_variables_last_for_that_run_and_stay_out_of_the_log(at, daemon, language, code):
    with Sandbox.create(envs={"A": "usual"}, **at) as sbx:
        runs = [
            sbx.run_code(code, language=language, envs=envs) for envs in ({"A": "heron", "B": "egret"}, None)
        ]
    assert ["".join(run.logs.stdout) for run in runs] == ["heron egret\n", "usual undefined\n"]
    assert "heron" not in log_of(daemon)


def test_a_timeout_interrupts_the_code_and_keeps_the_variables(sbx):
    sbx.run_code("x = 1")
    with pytest.raises(e2b.TimeoutException):
        sbx.run_code("import time; time.sleep(600)", timeout=1)
    assert sbx.run_code("x").text == "1"
    assert sbx.run_code("import os; os._exit(3)").error.name == "ContextLost"


def test_code_is_told_that_a_pause_or_a_fork_kept_no_variables(sbx):
    sbx.run_code("x = 1")
    [fork] = sbx.fork()
    sbx.pause()
    for each in (sbx.connect(), fork):
        run = each.run_code("x")
        assert run.error.name == "NameError" and "keep files, and no variables" in run.logs.stderr[0]
    fork.kill()


def test_no_two_sandboxes_have_interpreters_from_one_template(at):
    seeds = set()
    for _ in range(5):
        with Sandbox.create(**at) as sbx:
            seeds.add(sbx.run_code("hash('a')").text)
    assert len(seeds) == 5


async def test_the_asyncio_client_does_the_same(at):
    async with await AsyncSandbox.create(**at) as sbx:
        context, results = await sbx.create_code_context(), []
        await sbx.run_code("x = 6", context=context)
        await sbx.run_code("x * 7", context=context, on_result=results.append)
        assert [result.text for result in results] == ["42"]
