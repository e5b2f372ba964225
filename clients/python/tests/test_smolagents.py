import datetime
import os

import pytest
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, LogLevel, MessageRole, Model, tool
from smolagents.local_python_executor import InterpreterError

import pinfold
from pinfold.adapters.smolagents import PinfoldExecutor


class Script(Model):
    def __init__(self, steps):
        super().__init__()
        self.steps = iter(steps)

    def generate(self, *_, **__):
        return ChatMessage(MessageRole.ASSISTANT, f"<code>\n{next(self.steps)}\n</code>")


@tool
def host_pid(plus: int, times: int = 1) -> int:
    """The pid of the process that this runs in.

    Args:
        plus: What to add.
        times: What to multiply by.
    """
    return (os.getpid() + plus) * times


def agent_for(box, *steps, tools=(host_pid,), **options):
    executor = PinfoldExecutor(box)
    return CodeAgent(list(tools), Script(steps), executor=executor, verbosity_level=LogLevel.OFF, **options)


@pytest.fixture
def executor(box):
    executor = PinfoldExecutor(box)
    executor.send_tools({"host_pid": host_pid, "final_answer": FinalAnswerTool()})
    return executor


def test_code_runs_inside_tools_outside_and_variables_last(box):
    agent = agent_for(
        box,
        "import os\nseen = [host_pid(1), host_pid(0, times=2), host_pid({'plus': 3})]\n"
        "print('noted')\nlen(seen)",
        "final_answer([seen, os.uname().nodename, day.year])",
    )
    answer = agent.run("Look.", additional_args={"day": datetime.date(2001, 2, 3)})
    pid = os.getpid()
    assert answer == [[pid + 1, pid * 2, pid + 3], "pinfold", 2001]
    assert agent.memory.steps[1].observations == "Execution logs:\nnoted\nLast output from code snippet:\n3"


def test_the_model_sees_an_error_with_the_logs_before_it_and_goes_on(box):
    agent = agent_for(box, "kept = 42\nprint('so far')\n1 / 0", "final_answer(kept)")
    assert agent.run("Fail once.") == 42
    failed = agent.memory.steps[1]
    assert failed.observations == "Execution logs:\nso far\n"
    assert '"<step 1>", line 3' in failed.error.message
    assert "ZeroDivisionError" in failed.error.message
    assert "pinfold" not in failed.error.message


def test_a_managed_agent_and_a_custom_final_answer_run_on_the_host(box):
    class Shout(FinalAnswerTool):
        def forward(self, answer):
            return answer.upper()

    helper = agent_for(box, "final_answer('heron')", name="helper", description="Knows birds.")
    agent = agent_for(box, "final_answer(helper('Name one.'))", tools=[Shout()], managed_agents=[helper])
    assert "HERON" in agent.run("Ask.")


@pytest.mark.parametrize("clause", ["except Exception", "except"])
def test_a_final_answer_cannot_be_caught(executor, clause):
    output = executor(f"try:\n    final_answer(answer=1)\n{clause}:\n    final_answer(2)")
    assert (output.output, output.is_final_answer) == (1, True)
    assert not executor("3").is_final_answer


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def", "SyntaxError"),
        ("exit(3)", "SystemExit"),
        ("host_pid('x')", "TypeError"),
        ("'x' * 2**21", "MiB"),
    ],
)
def test_a_failed_step_loses_no_variable(executor, code, cause):
    assert executor("kept = 42").output == 42
    with pytest.raises(InterpreterError, match=cause):
        executor(code)
    assert executor("kept").output == 42


def test_a_timeout_is_an_error_for_the_model(box):
    with box.borrow(command_timeout_seconds=0.2) as brief, pytest.raises(InterpreterError, match="timed_out"):
        PinfoldExecutor(brief)("import time; time.sleep(600)")


def test_a_new_interpreter_gets_the_tools_and_given_variables_again_and_runs_the_step_once(executor, box):
    executor.send_variables({"given": 1})
    executor("made = 2")
    box.stop()
    output = executor("open('ran', 'a').write('x')\n[given, 'made' in dir(), host_pid(0)]")
    assert output.output == [1, False, os.getpid()]
    assert "restarted" in output.logs
    assert box.read_file("ran") == b"x"


def test_a_variable_that_the_sandbox_cannot_load_is_named(executor):
    executor.send_variables({"level": LogLevel.OFF})
    with pytest.raises(InterpreterError, match="No module named 'smolagents'"):
        executor("level")


def test_cleanup_ends_the_interpreter_and_not_the_sandbox(executor, box):
    pid = executor("import os\nos.getpid()").output
    assert box.exec(f"test -e /proc/{pid}").ok
    executor.cleanup()
    assert box.exec(f"test -e /proc/{pid}").exit_code == 1
    box.close()
    with pytest.raises(pinfold.NotFoundError):
        executor("1")
    executor.cleanup()
