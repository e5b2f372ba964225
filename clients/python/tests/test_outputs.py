"""What code shows, as a notebook would."""

import json
import struct
import sys

import pytest

import pinfold

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\n"
NOISE = (
    "import matplotlib.pyplot as plt, numpy\nplt.figure(dpi=200); plt.imshow(numpy.random.rand(900, 900, 3));"
)


@pytest.fixture
def cell(box):
    return lambda code, **options: box.exec(code=code, context="cells", **options)


def shown(result):
    assert result.ok, result.body
    return [(output.type, output.text) for output in result.outputs]


def test_a_context_shows_its_last_expression_and_leaves_the_result_alone(cell):
    assert shown(cell("x = 6")) == []
    result = cell("print('first')\nx * 7, 'é'")
    assert shown(result) == [("text", "(42, 'é')")]
    assert (result.outputs[0].trailing, result.result, result.stdout.text) == (True, None, "first\n")
    assert result.body.endswith("stdout:\nfirst\noutput:\n(42, 'é')\n")
    assert [shown(cell(code)) for code in ("None", "x;", "open('f', 'w').write('a')")] == [[], [], []]
    assert shown(cell("x", outputs=False)) == []


@pytest.mark.parametrize("language", ["python", "javascript"])
def test_plain_code_has_outputs_only_on_request(language):
    plain = pinfold.run(code="6 * 7", language=language)
    assert (plain.outputs, plain.result, plain.body) == ([], None, "Status: exited with code 0\n")
    assert shown(pinfold.run(code="6 * 7", language=language, outputs=True)) == [("text", "42")]
    long = pinfold.run(
        code="'ab'.repeat(3e5)" if language == "javascript" else "'ab' * 300_000",
        language=language,
        outputs=True,
    )
    [output] = long.outputs
    assert len(output.text) == 10_000
    with pinfold.Client() as client:
        assert client.read_artifact(output.artifact) == b"'" + b"ab" * 300_000 + b"'"


def test_outputs_need_code():
    with pytest.raises(pinfold.InvalidRequestError, match="outputs goes only with code"):
        pinfold.run("true", outputs=True)


def test_a_data_frame_is_a_table_of_exact_values(cell):
    [table] = cell(
        "import pandas as pd\n"
        "pd.DataFrame({'n': [2**62 + 1, 2], 'x': [0.5, None], 'when': pd.to_datetime(['2020-01-02', None]),"
        " 3: [True, '<b>']}, index=pd.Index(['a', 'b'], name='key'))"
    ).outputs
    assert (table.type, table.columns, table.total_rows) == ("table", ["key", "n", "x", "when", "3"], 2)
    assert table.rows == [["a", 2**62 + 1, 0.5, "2020-01-02 00:00:00", True], ["b", 2, None, None, "<b>"]]
    assert (table.data, table.artifact) == (None, None)
    assert "2020-01-02" in table.text


def test_a_long_table_has_its_first_rows_and_the_whole_as_csv(cell, client):
    [table] = cell("import pandas as pd\npd.Series(range(50_000), name='n')").outputs
    assert (len(table.rows), table.total_rows, table.media_type) == (100, 50_000, "text/csv")
    assert client.read_artifact(table.artifact).decode().splitlines()[-1] == "49999,49999"


def test_polars_gives_the_same_tables(client):
    def table_of(expression):
        code = f"import polars as pl\n{expression}"
        result = client.exec(
            code=code, outputs=True, interpreter=sys.executable, read_only_paths=[sys.prefix]
        )
        assert result.ok, result.body
        return result.outputs[0]

    short = table_of("pl.DataFrame({'n': [2**62 + 1, None], 'x': [float('nan'), 0.5], 's': ['é', '<b>']})")
    assert (short.type, short.columns) == ("table", ["n", "x", "s"])
    assert short.rows == [[2**62 + 1, None, "é"], [None, 0.5, "<b>"]]
    long = table_of("pl.Series('n', range(50_000))")
    assert (len(long.rows), long.total_rows) == (100, 50_000)
    assert client.read_artifact(long.artifact).decode().split() == ["n", *map(str, range(50_000))]


@pytest.mark.parametrize("ending", ["None", "plt.show()", "plt.gcf()", "plt.gcf().show()"])
def test_a_figure_comes_once_as_a_png(cell, ending):
    result = cell(PLOT + ending)
    [picture] = result.outputs
    assert (picture.type, picture.media_type, result.stderr.text) == ("image", "image/png", "")
    assert picture.data.startswith(b"\x89PNG\r\n")
    assert min(struct.unpack(">II", picture.data[16:24])) > 300
    assert shown(cell("None")) == []


def test_a_figure_that_was_shown_can_still_be_saved(cell, box):
    [picture] = cell(PLOT + "plt.show()").outputs
    assert shown(cell("plt.savefig('saved.png', bbox_inches='tight')")) == []
    assert box.read_file("saved.png") == picture.data


def test_a_large_figure_is_an_artifact(cell, client):
    result = cell(NOISE)
    [picture] = result.outputs
    assert picture.data is None
    assert picture.artifact.id in result.body
    content = client.read_artifact(picture.artifact)
    assert content.startswith(b"\x89PNG") and content.endswith(b"IEND\xaeB`\x82")


def test_what_came_before_a_failure_is_kept(cell):
    failed = cell(PLOT + "display(1)\n1 / 0")
    assert [output.type for output in failed.outputs] == ["text", "image"]
    assert failed.exception.type == "ZeroDivisionError"
    assert "<pinfold>" not in failed.stderr.text
    late = cell("display('early')\nwhile True: pass", timeout_seconds=3)
    assert (late.status, [output.text for output in late.outputs]) == ("timed_out", ["'early'"])


def test_an_object_can_show_itself_or_fail_to(cell):
    [page] = cell("class A:\n  def _repr_html_(self): return '<i>é</i>'\nA()").outputs
    assert (page.type, page.media_type, page.data.decode()) == ("document", "text/html", "<i>é</i>")
    [(_, text)] = shown(cell("class B:\n  def __repr__(self): raise OSError('no')\nB()"))
    assert "could not be shown: OSError: no" in text
    assert shown(cell("class C(int):\n  def _repr_html_(self): 1 / 0\nC(7)")) == [("text", "7")]
    hostile = "({ [Symbol.for('nodejs.util.inspect.custom')]() { throw new Error('no') } })"
    result = cell(hostile, language="js")
    assert "could not be shown: no" in shown(result)[0][1] and not result.context.lost


def test_a_notebooks_shell_lines_work_and_other_errors_stay_errors(cell):
    result = cell("%matplotlib inline\nfor _ in range(2):\n    !echo hi\n1 != 2")
    assert (result.stdout.text, shown(result)) == ("hi\nhi\n", [("text", "True")])
    assert shown(cell("!true\n'''\n![plot](a.png)'''")) == [("text", "'\\n![plot](a.png)'")]
    assert cell("x = (").exception.type == "SyntaxError"
    assert pinfold.run(code="!echo hi").exception.type == "SyntaxError"


def test_outputs_are_bounded_whatever_the_code_sends(cell):
    many = cell("for n in range(1000): display(n)")
    assert len(many.outputs) == 64
    assert "left out: 936" in many.notices[0]
    forged = [
        {"output": {"type": "image", "text": "", "media_type": "image/png", "bytes": 1 << 40}},
        {"output": {"type": "image", "text": "", "media_type": "application/x-evil", "bytes": 0}},
        {"output": {"type": "table", "text": "", "columns": ["a"], "rows": [[1, 2]], "total_rows": 1}},
        {"output": 7},
        {"output": {"type": "image", "text": "", "media_type": "image/png", "bytes": 9}},
        {"output_data": "AAAA"},
    ]
    lines = "".join(json.dumps(message) + "\n" for message in forged).encode()
    result = cell(f"import os\nos.write(4, {lines!r})\n'real'")
    assert shown(result) == [("text", "'real'")]
    assert "left out: 5" in result.notices[0]
