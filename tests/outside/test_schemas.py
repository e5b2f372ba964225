import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib

import pytest
from image_rig import image
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families


def closed(schema):
    """The schema lets results gain fields. Here a field that it lacks is an error."""
    if isinstance(schema, list):
        return [closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    more = {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
    if "examples" in schema:
        more["enum"] = [*schema["examples"], None]  # Its type says whether it may be null.
    return more | {key: closed(part) for key, part in schema.items()}


def lines_of(connection, descriptors):
    """Adds the descriptors that come with the lines to `descriptors`."""
    rest = b""
    while True:
        data, passed, _, _ = socket.recv_fds(connection, 65536, 1)
        assert data
        descriptors += passed
        *lines, rest = (rest + data).split(b"\n")
        yield from lines


def layer_calls(call, workspace):
    box = call("sandbox.create", workspace=str(workspace), workspace_mode="staged")["sandbox"]
    changes = call("exec", sandbox=box, command="echo text >a; touch $(printf 'caf\\351')")["changes"]["id"]
    snapshot = call("sandbox.snapshot", sandbox=box)["snapshot"]
    call("changes.sets")
    for method in ["list", "diff", "apply", "undo"]:
        call(f"changes.{method}", changes=changes)
    call("changes.discard", changes=call("file.write", sandbox=box, path="b", text="hi")["changes"]["id"])
    call("sandbox.restore", sandbox=box, snapshot=snapshot)
    call("snapshot.list")
    call("snapshot.delete", snapshot=snapshot)


def network_calls(call):
    box = call("sandbox.create")["sandbox"]
    call("sandbox.network", sandbox=box, network={"allow": ["example.org"]})
    call(
        "exec", sandbox=box, command="python3 -m http.server 80 & until curl -s localhost; do sleep .1; done"
    )
    call("port.open", sandbox=box, port=80)
    figure = "import pandas, matplotlib.pyplot as plt\nplt.plot([1])\npandas.Series([1])"
    assert len(call("exec", sandbox=box, code=figure, outputs=True)["outputs"]) == 2


def image_calls(call):
    call("image.import", image(), name="base", stream=True)
    box = call("sandbox.create", image="base")["sandbox"]
    call("exec", sandbox=box, command="true")
    call("image.save", sandbox=box, name="saved")
    call("image.export", name="base", stream=True)
    call("image.list")
    call("image.remove", name="saved")
    call("image.prune")


def further_calls(home):
    """The traffic of calls with `stream` and on layers, as pairs of a call and a message of the daemon's."""
    traffic, streams = [], []
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(home / "socket"))
        lines = (json.loads(line) for line in lines_of(connection, streams))

        def call(method, send=None, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            connection.sendall(json.dumps(request).encode() + b"\n")
            while "method" in (message := next(lines)):
                traffic.append((None, message))
                if send and message["method"] == "stream.open":
                    with socket.socket(fileno=os.dup(streams[-1])) as stream:
                        stream.sendall(send)
                        stream.shutdown(socket.SHUT_WR)
                elif method == "image.export":
                    with os.fdopen(os.dup(streams[-1]), "rb") as stream:
                        stream.read()
            assert "result" in message, message
            traffic.append((request, message))
            return message["result"]

        file = {"sandbox": call("sandbox.create")["sandbox"], "path": "note"}
        call("file.write", **file, text="hi")
        assert call("file.read", **file, stream=True)["bytes"] == 2
        folder = {"sandbox": file["sandbox"], "stream": True}
        size = call("folder.read", **folder, path=".")["bytes"]
        with socket.socket(fileno=streams[0]) as note, socket.socket(fileno=streams[1]) as archive:
            assert note.recv(16) == b"hi"
            send = archive.recv(size, socket.MSG_WAITALL)
        assert call("folder.write", send, **folder, path="copy")["file_bytes"] == 2
        layer_calls(call, home / "workspace")
        image_calls(call)
        network_calls(call)
    for stream in streams[2:]:
        os.close(stream)
    return traffic


def test_real_traffic_fits_the_protocols_schema(source, build, home, ask):
    schema = json.loads((source / "protocol/schema/protocol.json").read_text())
    Draft202012Validator.check_schema(schema)
    definitions = closed(schema["$defs"])

    def check(name, value):
        Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"}).validate(value)

    # ctest first runs the tests that leave this: see tests/CMakeLists.txt.
    traffic = build / "tests/traffic.jsonl"
    seen = set()
    for call, message in [*map(json.loads, traffic.open()), *further_calls(home)]:
        check("daemon_call" if "method" in message else "reply", message)
        seen.add(message.get("method"))
        if call and "result" in message:
            check("client_call", call)
            check(f"{call['method']}.result", message["result"])
            seen.add(call["method"])
    described = {name.removesuffix(".params") for name in definitions if name.endswith(".params")}
    assert described == seen - {None}


def test_the_schema_has_the_parameters_that_the_daemon_knows(source, home, ask):
    definitions = json.loads((source / "protocol/schema/protocol.json").read_text())["$defs"]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(home / "socket"))
        replies = connection.makefile()
        for method in definitions["client_call"]["properties"]["method"]["enum"]:
            connection.sendall(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"odd": 1}}).encode()
                + b"\n"
            )
            known = json.loads(replies.readline())["error"]["message"].partition("known are ")[2]
            assert set(filter(None, known.split(", "))) == set(
                definitions[f"{method}.params"]["properties"]
            ), method


@pytest.fixture
def generate(source, home):
    """Runs the generator on a copy of its files, with `text` added to the definition."""
    for folder in ("protocol", "include", "clients/python/pinfold", "clients/typescript/src"):
        shutil.copytree(source / folder, home / "copy" / folder)
    (home / "copy/docs").mkdir()
    shutil.copy(source / "docs/protocol.md", home / "copy/docs")

    def run(text, *options):
        (home / "copy/protocol/protocol.toml").write_text(
            (source / "protocol/protocol.toml").read_text() + text
        )
        return subprocess.run(
            [sys.executable, home / "copy/protocol/generate.py", *options], capture_output=True, text=True
        )

    return run


NEW_FLAG = """
[struct.ExecRequest.fields.quiet_start]
type = "flag"
doc = "A flag."
scope = "process"
log = "value"
approver = true
"""


def test_a_new_flag_makes_each_form_stale_until_it_is_generated(generate, home):
    assert generate("", "--check").returncode == 0
    stale = generate(NEW_FLAG, "--check")
    names = [line.split()[0] for line in stale.stderr.splitlines()]
    assert stale.returncode == 1
    assert names == [
        "include/pinfold/request.hpp",
        "protocol/tables.cpp",
        "clients/python/pinfold/_records.py",
        "clients/python/pinfold/_options.py",
        "clients/typescript/src/protocol.ts",
        "docs/protocol.md",
        "protocol/schema/protocol.json",
    ]
    assert not any("quiet_start" in (home / "copy" / name).read_text() for name in names)
    assert generate(NEW_FLAG).returncode == 0
    assert all("quiet_start" in (home / "copy" / name).read_text() for name in names)
    assert generate(NEW_FLAG, "--check").returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('log = "value"', "", "must state log"),
        ('"value"', '"all"', "unknown log"),
        ('"flag"', '"bool"', "unknown type"),
        ("approver = true", "approver = true\nredact = true", "unknown key redact"),
        ('"process"', '"sandbox"', "SandboxRequest needs fields.quiet_start"),
    ],
)
def test_the_generator_names_what_is_wrong_with_a_field(generate, old, new, words):
    refused = generate(NEW_FLAG.replace(old, new))
    assert refused.returncode == 1
    assert words in refused.stderr


@pytest.fixture
def policy_schema(source):
    schema = json.loads((source / "protocol/schema/policy.json").read_text())
    Draft202012Validator.check_schema(schema)
    return schema


def test_the_shipped_policies_fit_the_policys_schema(source, pinfold, policy_schema):
    files = [*source.glob("docs/examples/policies/*.toml"), source / "packaging/debian/policy.toml"]
    assert len(files) >= 4
    for file in files:
        Draft202012Validator(policy_schema).validate(tomllib.loads(file.read_text()))
        assert (
            "error"
            not in subprocess.run([pinfold, "policy", "check", file], capture_output=True, text=True).stdout
        )


@pytest.mark.parametrize(
    "text", ["memroy = 1", "execute = 'maybe'", "cpus = { default = 1 }", "backends = ['vm']"]
)
def test_the_schema_and_the_program_refuse_the_same_mistakes(pinfold, home, policy_schema, text):
    (home / "policy.toml").write_text(f"[profiles.p]\ncallers = 0\n{text}\n")
    assert not Draft202012Validator(policy_schema).is_valid(tomllib.loads((home / "policy.toml").read_text()))
    assert (
        subprocess.run([pinfold, "policy", "check", home / "policy.toml"], capture_output=True).returncode
        != 0
    )


def test_the_policys_schema_has_the_keys_that_the_program_reads(source, policy_schema):
    reader = (source / "policy/profile_reader.cpp").read_text()
    reader += (source / "policy/network_reader.cpp").read_text().partition("void read_network")[2]
    reader += (source / "policy/change_rule_reader.cpp").read_text().partition("void read_change_rules")[2]
    keys = re.findall(
        r"(?:table_\.(?:value|list)\(|\n  table\.(?:value|list)\(|read_list\(table_, "
        r'|read_covered\(|read_limit(?:<\w+>)?\()"(\w+)"',
        reader,
    )
    # These two are read before the others, along the profiles that one extends.
    assert {*keys, "extends", "callers"} == set(policy_schema["$defs"]["profile"]["properties"])


def test_prometheus_reads_the_metrics(ask):
    ask("run", "--no-workspace", "--", "true")
    families = {family.name: family for family in text_string_to_metric_families(ask("metrics").stdout)}
    assert [sample.value for sample in families["pinfold_commands"].samples] == [1]
    assert families["pinfold_command_duration_seconds"].type == "histogram"
