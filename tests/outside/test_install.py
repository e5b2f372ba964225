import gzip
import re
import subprocess

import pytest


def output(*words, **more):
    return subprocess.check_output(words, text=True, **more)


def build_consumer(source, home, *options):
    said = output(
        "cmake", "-S", source / "tests/outside/consumer", "-B", home / "consumer", "-GNinja", *options
    )
    output("ninja", "-C", home / "consumer", "consumer")
    return said


@pytest.fixture
def prefix(build, home):
    output("cmake", "--install", build, "--prefix", home / "first")
    return (home / "first").rename(home / "moved")


def test_a_moved_installation_runs_and_serves_an_outside_program(source, prefix, home):
    env = {"PATH": f"{prefix}/bin:/usr/bin", "PINFOLD_STATE_DIR": str(home / "state")}
    assert output("pinfold", "run", "--", "hostname", env=env, cwd=home / "workspace") == "pinfold\n"
    said = build_consumer(source, home, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert f"Programs: {prefix}/libexec/pinfold\n" in said
    assert output(home / "consumer/consumer", env=env) == "pinfold\n"


def test_a_parent_project_gets_the_library_and_keeps_its_own_packaging(source, build, home):
    said = build_consumer(source, home, f"-DPINFOLD_SOURCE={source}", "-DCMAKE_BUILD_TYPE=Debug")
    assert f"Programs: {home}/consumer/pinfold/bin\n" in said
    assert list((home / "consumer").glob("CPack*")) == []
    output("cmake", "--install", home / "consumer", "--prefix", home / "installed")
    assert [path.name for path in (home / "installed").rglob("*")] == ["bin", "consumer"]
    # The programs that are built already, as building them again takes minutes.
    env = {"PINFOLD_PROGRAM_DIR": str(build / "bin"), "PINFOLD_STATE_DIR": str(home / "state")}
    assert output(home / "installed/bin/consumer", env=env) == "pinfold\n"


def test_the_installed_docs_have_all_that_they_link_to_but_the_tests(prefix):
    links = [
        (page, target)
        for page in (prefix / "share/doc/pinfold").rglob("*.md")
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
        if "tests/" not in target
    ]
    assert len(links) > 100
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_the_man_pages_and_the_completion_have_every_option(prefix):
    page = gzip.decompress((prefix / "share/man/man1/pinfold-sandbox-create.1.gz").read_bytes()).decode()
    assert ".B \\-\\-idle\\-timeout TIME\nClose it after" in page

    def offered(*words):
        script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _pinfold; echo "${COMPREPLY[@]}"'
        return output(
            "bash", "-c", script, prefix / "share/bash-completion/completions/pinfold", "pinfold", *words
        ).split()

    assert offered("s") == ["serve", "status", "sandbox"]
    assert offered("audit", "ve") == ["verify"]
    assert offered("run", "--json", "--mem") == ["--memory"]
    assert offered("run", "--", "ls", "--m") == []
