"""The TypeScript client as its users get it: packed, installed outside the checkout, and run by Node."""

import json
import os
import re
import shutil

import pytest
from support import PROGRAMS, ROOT, output_of, short_folder

CLIENT = ROOT / "clients/typescript"
TOOLS = ROOT / "build/typescript-env"
TSC = [TOOLS / "bin/node", TOOLS / "lib/node_modules/typescript/bin/tsc"]


@pytest.fixture(scope="module")
def project():
    if not TOOLS.is_dir():
        pytest.skip("needs TypeScript 5, which ./dev gets with micromamba")
    with short_folder() as folder:
        package, project = folder / "package", folder / "project"
        output_of([*TSC, "-p", CLIENT, "--outDir", package / "dist"])
        shutil.copy(CLIENT / "package.json", package)
        project.mkdir()
        (project / "package.json").write_text('{"type": "module"}')
        npm = [
            "npm",
            "--offline",
            "--silent",
            "--no-audit",
            "--no-update-notifier",
            "--cache",
            folder / "cache",
        ]
        archive = output_of([*npm, "pack"], cwd=package).strip()
        output_of([*npm, "install", package / archive], cwd=project)
        yield project


def compile_in(project, name, *flags):
    output_of([*TSC, "--strict", "--target", "es2022", "--module", "nodenext", *flags, name], cwd=project)


def test_it_has_the_programs_version_and_no_dependency(project):
    package = json.loads((project / "node_modules/pinfold/package.json").read_text())
    assert package["version"] in output_of([PROGRAMS / "pinfold", "--version"])
    assert [each.name for each in (project / "node_modules").glob("[!.]*")] == ["pinfold"]


def test_its_tests_pass_under_nodes_runner(project):
    shutil.copy(CLIENT / "test/client.test.ts", project)
    compile_in(
        project, "client.test.ts", "--typeRoots", TOOLS / "@types", "--types", "node", "--skipLibCheck"
    )
    report = output_of(["node", "--test", "--test-reporter=tap", "client.test.js"], cwd=project)
    assert re.search(r"^# pass [1-9]\d+\n# fail 0$", report, re.MULTILINE), report


def test_the_manuals_code_needs_no_other_types_and_runs(project):
    blocks = re.findall(r"```ts\n(.*?)```", (ROOT / "docs/typescript.md").read_text(), re.DOTALL)
    (project / "manual.ts").write_text("\n".join(blocks))
    compile_in(project, "manual.ts")
    env = {name: value for name, value in os.environ.items() if name != "PINFOLD_SOCKET"}
    assert output_of(["node", "manual.js"], cwd=project, env=env).startswith("42\n")
