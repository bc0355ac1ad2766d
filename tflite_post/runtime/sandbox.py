"""Runs functions in a child process, since a model can crash or hang an interpreter.

In the child, each call into an interpreter is a numbered step. If the child dies, the function
is run again in a new one, where the fatal step raises `RunError` in place of running. So to the
function, a crash or a hang is an ordinary exception.

This module imports nothing heavy, so that a child can start while its parent imports numpy.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, ParamSpec, TypeVar, cast

from tflite_post.errors import RequestError

P = ParamSpec("P")
T = TypeVar("T")

MOST_DEATHS = 8
_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[2:]; "
    f"from {__name__} import serve; serve(sys.argv[1])"
)


class RunError(Exception):
    """An interpreter refused a model, crashed on it, or ran out of time."""


class _Child:
    def __init__(self, preload: str = __name__) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, preload, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        self.requests = cast("IO[bytes]", self.process.stdin)
        self.replies = cast("IO[bytes]", self.process.stdout)
        _alive.add(self)

    def call(self, job: object, fatal: dict[int, str]) -> tuple[bool, Any] | None:
        """Whether the job returned, and what it returned or raised. A death adds to `fatal`."""
        step, deadline = None, 0.0
        try:
            pickle.dump((job, fatal), self.requests, pickle.HIGHEST_PROTOCOL)
            self.requests.flush()
            while (message := pickle.load(self.replies))[0] == "step":
                step, deadline = message[1], time.monotonic() + 0.9 * message[2]
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if step is None or step in fatal or len(fatal) >= MOST_DEATHS:
                raise RequestError(
                    "the process that runs the interpreter died or could not start. "
                    "It may have run out of memory; --no-validate does without the check."
                ) from None
            late = time.monotonic() > deadline
            fatal[step] = "it did not finish in time" if late else "it crashed the interpreter"
            return None
        return message[0] == "returned", message[1]

    def stop(self) -> None:
        _alive.discard(self)
        self.process.terminate()
        for pipe in (self.requests, self.replies):
            with suppress(OSError):
                pipe.close()
        self.process.wait()


_alive: set[_Child] = set()
_idle: list[_Child] = []


def warm_up(module: str) -> None:
    """Start a child that imports `module`, ahead of its first job."""
    if not _idle:
        _idle.append(_Child(module))


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a module's function in a child. Children are reused, one for each thread at most."""
    fatal: dict[int, str] = {}
    outcome = None
    while outcome is None:
        child = _take()
        try:
            outcome = child.call((function, args, kwargs), fatal)
        finally:
            _idle.append(child) if outcome else child.stop()
    returned, value = outcome
    if not returned:
        raise value
    return cast("T", value)


def _take() -> _Child:
    with suppress(IndexError):
        while (child := _idle.pop()).process.poll() is not None:
            child.stop()
        return child
    return _Child()


@atexit.register
def shut_down() -> None:
    """End all children, also those that another thread is waiting for."""
    for child in list(_alive):
        child.process.terminate()
    for child in list(_alive):
        child.stop()
    _forget()


def _forget() -> None:
    _alive.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


class _Job:
    """The child's side of the job in hand."""

    replies: IO[bytes]
    fatal: dict[int, str]
    steps = 0

    @classmethod
    def send(cls, *message: object) -> None:
        cls.replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        cls.replies.flush()


@contextmanager
def step(seconds: float) -> Iterator[None]:
    """Wraps one call into an interpreter, in the child."""
    _Job.steps += 1
    if _Job.steps in _Job.fatal:
        raise RunError(_Job.fatal[_Job.steps])
    _Job.send("step", _Job.steps, seconds)
    faulthandler.dump_traceback_later(seconds, exit=True)  # needs no GIL, and no parent
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise RunError(" ".join(str(error).split()) or "it ran out of memory") from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def serve(preload: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    _Job.replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # interpreters print
    import_module(preload)
    gc.freeze()
    with suppress(EOFError):
        while True:
            _run_job()
            gc.collect()


def _run_job() -> None:
    (function, args, kwargs), _Job.fatal = pickle.load(sys.stdin.buffer)
    _Job.steps = 0
    try:
        _Job.send("returned", function(*args, **kwargs))
    except Exception as error:
        import traceback

        error.__notes__ = [traceback.format_exc()]  # type: ignore[attr-defined,unused-ignore]
        _Job.send("raised", error)
