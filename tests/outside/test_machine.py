"""Installed programs find in a sandbox what they expect of the host's system."""

import shutil
import subprocess

import pytest
from person import needs


@pytest.fixture
def on_changed_host(person):
    """Runs a command after a change to /etc, /run and /var/lib that no other process sees."""

    def run(change, script, *options):
        prepare = f"""mount -t tmpfs none /run; mkdir /run/upper /run/work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
            mount -t tmpfs -o mode=755 none /var/lib; {change}
            exec setpriv --reuid {person.uid} --regid {person.uid} --clear-groups "$@" """
        argv = ["unshare", "-m", "sh", "-ec", prepare, "sh", person.pinfold, "run", *options, "-c", script]
        return subprocess.run(
            argv, cwd=person.project, env=person.env, input="", capture_output=True, text=True
        )

    return run


def test_a_relative_link_for_the_resolver_is_followed(on_changed_host):
    change = "echo nameserver 127.0.0.9 >/run/resolv.conf; ln -sf ../run/resolv.conf /etc/resolv.conf"
    assert (
        on_changed_host(change, "grep name /etc/resolv.conf", "--network", "host").stdout
        == "nameserver 127.0.0.9\n"
    )
    assert on_changed_host(change, "cat /etc/resolv.conf /run/resolv.conf; echo end").stdout == "end\n"


def test_links_out_of_etc_lead_to_what_is_public_and_to_nothing_else(on_changed_host, person):
    change = f"""cd /var/lib; mkdir trust app closed; echo certificate >trust/ca.pem; echo setting >app/real
        for f in app/other app/key closed/f {person.home}/f; do echo MARKER >$f; done
        chown {person.uid} app/key closed; chmod 600 app/key; chmod 700 closed
        ln -s /var/lib/app/real /run/step
        rm -r /etc/ssl/certs; ln -s ../../var/lib/trust /etc/ssl/certs; ln -s /run/step /etc/a
        ln -s $PWD/app/key /etc/b; ln -s $PWD/closed/f /etc/c; ln -s {person.home}/f /etc/d
        ln -s $PWD/app /etc/e; cd - >/dev/null"""
    done = on_changed_host(change, "cat /etc/ssl/certs/ca.pem /etc/a /etc/b /etc/c /etc/d /etc/e/other")
    assert done.stdout == "certificate\nsetting\n"


def test_of_var_lib_only_public_data_is_there(on_changed_host):
    change = "for f in texmf database; do mkdir /var/lib/$f; echo $f >/var/lib/$f/f; done"
    assert on_changed_host(change, "cat /var/lib/*/f").stdout == "texmf\n"


def test_the_policy_can_hide_that_data(person):
    look = "test -s /var/lib/dpkg/status && echo seen; echo end"
    needs(shutil.which("dpkg-query"), "dpkg")
    assert person.run(look).stdout == "seen\nend\n"
    for path in ("/var/lib", "/var/lib/dpkg", "/var/lib/dpkg/status"):
        with person.served(f'workspaces = ["/"]\nhidden_paths = ["{path}"]'):
            assert person.run(look).stdout == "end\n"


def test_ssh_accepts_the_files_that_its_configuration_includes(on_changed_host):
    needs(shutil.which("ssh"), "ssh")
    change = """echo 'Port 2201' >/etc/ssh/ssh_config.d/a.conf
        echo MARKER >/etc/ssh/ssh_config.d/private; chmod 600 /etc/ssh/ssh_config.d/private"""
    done = on_changed_host(change, "ssh -G localhost | grep '^port '; cat /etc/ssh/ssh_config.d/private")
    assert done.stdout == "port 2201\n"


def test_ping_works_on_the_loopback(person):
    needs(shutil.which("ping"), "ping")
    assert "1 received" in person.run("ping -c 1 localhost").stdout
