import gzip
import os
import platform
import re
import runpy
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

    assert offered("s") == ["serve", "status", "sandbox", "snapshot"]
    assert offered("changes", "d") == ["diff", "discard"]
    assert offered("audit", "ve") == ["verify"]
    assert offered("run", "--json", "--mem") == ["--memory"]
    assert offered("run", "--", "ls", "--m") == []


def test_the_docs_state_the_libraries_that_the_programs_need(source, build):
    reader = runpy.run_path(source / "packaging/library_floor.py")
    programs = build / "bin"
    docs = (source / "docs/operating.md").read_text()
    glibc = reader["floor"](programs, "GLIBC")
    tag = f"manylinux_{glibc.replace('.', '_')}"
    assert reader["platform_tag"](programs) == f"{tag}_{platform.machine()}"
    assert f"`{tag}`" in docs
    assert f"| glibc {glibc} |" in docs
    assert f"`GLIBCXX_{reader['floor'](programs, 'GLIBCXX')}`" in docs
    assert set(re.findall(r"`(lib\S+\.so\.\d+)`", docs)) == reader["libraries"](programs)


@pytest.fixture
def with_apparmor(source, home):
    """Runs a script beside the package's files, with an /etc/apparmor.d of its own that starts empty.

    It never loads a profile, as AppArmor is said to be off. `$0` is the package's script.
    """
    assert os.geteuid() == 0 or not os.environ.get("CI")
    if os.geteuid() != 0:
        pytest.skip("needs root")
    (home / "bin").mkdir()
    (home / "bin/aa-enabled").symlink_to("/bin/false")
    debian = source / "packaging/debian"
    prepare = f"""mount -t tmpfs none /usr/share; mount -t tmpfs none /etc/apparmor.d
        mkdir /usr/share/pinfold; cp -r {debian}/apparmor /usr/share/pinfold"""
    return lambda script: output(
        *("unshare", "-m", "sh", "-ec", f"{prepare}; {script}", debian / "apparmor.sh"),
        env={"PATH": f"{home}/bin:/usr/sbin:/usr/bin"},
        stderr=subprocess.STDOUT,
    )


def test_the_apparmor_profile_is_left_out_where_the_parser_cannot_read_it(with_apparmor):
    assert (
        with_apparmor("command -v apparmor_parser >/dev/null; $0 enable; ls /etc/apparmor.d; $0 disable")
        == ""
    )


def test_the_apparmor_profile_is_linked_where_the_parser_reads_it(with_apparmor, home):
    # Debian 12 has no parser that knows the rule.
    (home / "bin/apparmor_parser").symlink_to("/bin/true")
    link = "/etc/apparmor.d/pinfold"
    twice = f"$0 enable; $0 enable; grep -x '  userns,' {link}; $0 disable; ls /etc/apparmor.d"
    assert with_apparmor(twice) == "  userns,\n"
    assert with_apparmor(f"echo mine >{link}; $0 enable; $0 disable; cat {link}") == "mine\n"
