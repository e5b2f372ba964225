"""Threads, signals, fork and exit."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import TIMEOUT, has_ended, is_sleeping, output_of, python_argv, wait_until

import pinfold


def test_threads_get_their_own_results(client):
    with ThreadPoolExecutor(16) as pool:
        texts = pool.map(lambda number: client.exec("cat", stdin=str(number)).stdout.text, range(200))
        assert list(map(int, texts)) == list(range(200))


@pytest.mark.parametrize("call", ["exec('sleep 600', **long)", "start('sleep 600', **long).wait()"])
def test_ctrl_c_cancels_the_command_and_the_client_lives_on(box, call):
    source = f"""
        import signal, pinfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = pinfold.Sandbox.attach({box.id!r})
        long = dict(timeout_seconds=600)
        try:
            box.{call}
        except KeyboardInterrupt:
            while box.exec(["pgrep", "-x", "sleep"]).ok:
                pass
            print("gone")
    """
    with subprocess.Popen(python_argv(source), stdout=subprocess.PIPE, text=True) as program:
        wait_until(lambda: is_sleeping(box))
        program.send_signal(signal.SIGINT)
        assert program.communicate(timeout=TIMEOUT)[0] == "gone\n"


def test_an_interrupt_that_goes_to_another_thread_is_not_missed(box):
    source = f"""
        import signal, threading, pinfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = pinfold.Sandbox.attach({box.id!r})

        def interrupt():
            while not box.exec(["pgrep", "-x", "sleep"]).ok:
                pass
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            box.exec("sleep 600", timeout_seconds=600)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert output_of(python_argv(source)) == "interrupted\n"


def test_a_forked_child_connects_anew_and_leaves_its_parents_things_alone():
    source = """
        import os, sys, pinfold
        with pinfold.Sandbox() as box, box.start("cat", stdin_open=True) as cat:
            if os.fork() == 0:
                box.write_file("note", "from the child")
                try:
                    cat.wait()
                except pinfold.CommandUnavailableError as error:
                    sys.exit("fork" not in str(error))
            assert os.wait()[1] == 0
            cat.write_stdin(box.read_file("note"))
            cat.close_stdin()
            print(cat.wait().stdout)
    """
    assert output_of(python_argv(source)) == "from the child\n"


def test_a_forked_child_that_enters_a_with_leaves_the_sandbox_to_its_parent():
    source = """
        import os, sys, pinfold
        box = pinfold.Sandbox()
        if os.fork() == 0:
            with box:
                sys.exit(box.exec("true").exit_code)
        assert os.wait()[1] == 0
        with box:
            print(box.exec("sleep 0.2").ok)
    """
    assert output_of(python_argv(source)) == "True\n"


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_a_private_daemon_ends_with_its_program_though_a_forked_child_lives(folder, ending):
    source = f"""
        import os, sys, pinfold
        client = pinfold.Client(private=True, state_dir={str(folder)!r})
        monitor = client._inner._session.connection.link()._daemon._process.pid
        if os.fork() == 0:
            print(monitor, client.exec("printf child").stdout, flush=True)
            sys.stdin.read()
        elif {ending!r} == "kill":
            os.kill(os.getpid(), 9)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_argv(source), **pipes) as program:
        monitor, said = program.stdout.readline().split()
        assert said == "child"
        wait_until(lambda: has_ended(monitor))
        program.communicate(timeout=TIMEOUT)


def test_a_private_daemon_ends_with_a_client_that_is_closed_or_dropped(folder):
    closed, dropped = (pinfold.Client(private=True, state_dir=folder) for _ in range(2))
    pids = [each._inner._session.connection.link()._daemon._process.pid for each in (closed, dropped)]
    execution = closed.start("sleep 600")
    assert not any(map(has_ended, pids))
    closed.close()
    assert has_ended(pids[0])
    with pytest.raises(pinfold.CommandOutcomeUnknownError, match="closed"):
        execution.wait()
    with pytest.raises(pinfold.CommandUnavailableError, match="closed"):
        closed.exec("true")
    del dropped
    wait_until(lambda: has_ended(pids[1]))
