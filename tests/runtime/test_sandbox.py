import os
import signal
import sys

import pytest

import tflite_post
from tests.runtime import troubles
from tflite_post.runtime import sandbox


def three_steps(fatal_signal):
    outcomes = []
    for number in range(3):
        try:
            with sandbox.step(60):
                print("an interpreter's chatter", flush=True)
                if number == 1:
                    os.kill(os.getpid(), fatal_signal)
            outcomes.append("ran")
        except sandbox.RunError as error:
            outcomes.append(str(error))
    return outcomes


def test_a_crash_is_an_exception_in_its_own_step_alone():
    assert sandbox.call(three_steps, signal.SIGSEGV) == ["ran", "it crashed the interpreter", "ran"]


@pytest.mark.parametrize(
    ("words", "cause", "op"),
    [
        ("Encountered unresolved custom op: X. Node number 3 (X) failed.", "NO_KERNEL", 3),
        ("index out of bounds. Node number 0 (GATHER) failed to invoke.", "REFUSED", 0),
        ("Cannot set tensor", "REFUSED", None),
    ],
)
def test_an_error_tells_its_cause_and_op_across_processes(words, cause, op):
    with pytest.raises(sandbox.RunError) as caught:
        sandbox.call(refuse, words)
    assert (str(caught.value), caught.value.cause.name, caught.value.op) == (words, cause, op)


def refuse(words):
    with sandbox.step(60):
        raise RuntimeError(words)


def crash_at_every_step(count):
    reasons = []
    for _ in range(count):
        try:
            with sandbox.step(60):
                os.abort()
        except sandbox.RunError as error:
            reasons.append("given up" in str(error))
    return reasons


def test_a_function_ends_however_often_it_crashes():
    given_up = sandbox.call(crash_at_every_step, sandbox.MAX_DEATHS + 2)
    assert given_up == [False] * sandbox.MAX_DEATHS + [True] * 2


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_kill_from_outside_is_not_blamed_on_the_model(name):
    with pytest.raises(tflite_post.RequestError, match="was killed"):
        sandbox.call(three_steps, signal.Signals[name])


def test_a_child_outlives_an_exception_and_is_replaced_once_dead():
    first = sandbox.call(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        sandbox.call(int, "x")
    assert sandbox.call(os.getpid) == first != os.getpid()
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert sandbox.call(os.getpid) != first


def test_says_so_where_no_child_can_start(monkeypatch, tmp_path):
    sandbox.shut_down()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(tflite_post.RequestError, match=r"could not start.*--no-validate"):
        tflite_post.optimize(troubles.healthy())


@pytest.mark.parametrize(
    ("build", "cause"),
    [(troubles.endless, "did not finish in time"), (troubles.crashing, "crashed the interpreter")],
)
def test_a_model_that_does_not_run_gets_a_plain_verdict(build, cause):
    check = tflite_post.optimize(build(), timeout=0.3).report.check
    assert check.verdict == "partly checked"
    assert cause in str(check)


@pytest.mark.parametrize(
    "code",
    [
        "print('hello', flush=True)",
        "import os; os.write(1, b'no line end')",
        "print('more than a pipe holds' * 100_000)",
    ],
)
def test_what_is_printed_during_start_up_does_no_harm(monkeypatch, tmp_path, code):
    sandbox.shut_down()
    (tmp_path / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert [sandbox.call(len, bytes(1 << 20)) for _ in range(2)] == [1 << 20] * 2
