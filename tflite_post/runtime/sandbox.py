"""Runs functions in a child process, since a model can crash or hang an interpreter.

In the child, each call into an interpreter is a numbered step. If the child dies, the function
is run again in a new one, where the fatal step raises `RunError` in place of running. So to the
function, a crash or a hang is an ordinary exception. After `MAX_DEATHS` of them, all later steps
raise it too, so that the function still comes to an end.

This module imports nothing heavy, so that a child can start while its parent imports numpy.
"""

from __future__ import annotations

import atexit
import faulthandler
import gc
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from importlib import import_module
from textwrap import shorten
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from tflite_post.errors import RequestError

if TYPE_CHECKING:
    from io import BufferedReader, BufferedWriter

P = ParamSpec("P")
T = TypeVar("T")

MAX_DEATHS = 8
_BOOT = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[2:]; "
    f"from {__name__} import serve; serve(sys.argv[1])"
)
_READY = b"tflite-post child ready\n"  # whatever comes before it was printed during start-up
# Large pages and reused memory mean fewer page faults, which saves about 15% of a checked run.
_MEMORY_SETTINGS = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432"
    ":glibc.malloc.trim_threshold=268435456"
}
_KILLED = (-9, -15)  # by SIGKILL or SIGTERM, which are no doing of an interpreter's
_FAILED_OP = re.compile(r"Node number (\d+)")
_NO_KERNEL = re.compile("custom op|Select TensorFlow op")
_ADVICE = re.compile(" (See instructions|Make sure).*")
_MAX_SUMMARY_LENGTH = 240


class Cause(Enum):
    """Why a run failed. The value is the default message."""

    CRASH = "it crashed the interpreter"
    TIMEOUT = "it did not finish in time"
    NO_KERNEL = "the interpreter lacks an op"
    NOT_LOADED = "the interpreter refuses the file"
    NO_INPUT = "an op before it did not run"
    REFUSED = "the interpreter refuses these inputs"


class RunError(Exception):
    """An interpreter refused a model, crashed on it, or ran out of time."""

    def __init__(self, message: str = "", cause: Cause = Cause.REFUSED) -> None:
        super().__init__(message := message or cause.value)
        self.cause = cause
        self.op: int | None = None  # the number of the op that failed, if the interpreter says
        self.summary = message  # short enough for a report
        self.key = message  # equal for the same failure at another op number

    @classmethod
    def of(cls, error: Exception, cause: Cause) -> RunError:
        """The only place that reads an interpreter's own words."""
        words = " ".join(str(error).split()) or "it ran out of memory"
        self = cls(words, Cause.NO_KERNEL if _NO_KERNEL.search(words) else cause)
        self.op = int(named[1]) if (named := _FAILED_OP.search(words)) else None
        summary = shorten(_ADVICE.sub("", words), _MAX_SUMMARY_LENGTH, placeholder=" [and more]")
        self.summary, self.key = summary.rstrip("."), _FAILED_OP.sub("", words)
        return self


class ChildError(RequestError):
    """A child process was lost through no fault of a model. `args[0]` says how."""

    def __str__(self) -> str:
        return f"{self.args[0]} --no-validate does without the check."


class _Child:
    def __init__(self, preload: str = __name__) -> None:
        try:
            self.process = subprocess.Popen(
                [sys.executable or "", "-c", _BOOT, preload, *map(os.path.abspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**_MEMORY_SETTINGS, **os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )
        except OSError as error:
            raise ChildError(f"a child process could not start: {error.strerror}.") from None
        self.requests = cast("BufferedWriter", self.process.stdin)
        self.replies = cast("BufferedReader", self.process.stdout)
        self.is_ready = False
        _alive.add(self)

    def call(self, job: object, fatal: dict[int, Cause]) -> tuple[bool, Any] | None:
        """Whether the job returned, and what it returned or raised. A death adds to `fatal`."""
        step, deadline = None, 0.0
        try:
            self.is_ready = self.is_ready or any(line.endswith(_READY) for line in self.replies)
            pickle.dump((job, fatal), self.requests, pickle.HIGHEST_PROTOCOL)
            self.requests.flush()
            while (message := pickle.load(self.replies))[0] == "step":
                step, deadline = message[1], time.monotonic() + 0.9 * message[2]
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            late = time.monotonic() > deadline
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
            if self.process.returncode in _KILLED:
                raise ChildError(
                    "a child process was killed, perhaps for lack of memory."
                ) from None
            if step is None or step in fatal:
                raise ChildError("a child process died.") from None
            fatal[step] = Cause.TIMEOUT if late else Cause.CRASH
            return None
        return message[0] == "returned", message[1]

    def stop(self) -> None:
        _alive.discard(self)
        self.process.terminate()
        for pipe in (self.requests, self.replies):
            with suppress(OSError):
                pipe.close()
        self.process.wait()

    def disown(self) -> None:
        """After a fork. The raw pipes take no lock, which a thread that is gone may hold."""
        self.requests.raw.close()
        self.replies.raw.close()
        self.process.poll()  # finds that it is not ours, and so never warns of it


_alive: set[_Child] = set()
_idle: list[_Child] = []


def warm_up(module: str) -> None:
    """Start a child that imports `module`, ahead of its first job."""
    if not _idle:
        _idle.append(_Child(module))


def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a module's function in a child. Children are reused, one for each thread at most."""
    fatal: dict[int, Cause] = {}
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
    _idle.clear()


def _disown_all() -> None:
    for child in _alive:
        child.disown()
    _alive.clear()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


class _Job:
    """The child's side of the job in hand."""

    replies: BufferedWriter
    fatal: dict[int, Cause]
    steps = 0

    @classmethod
    def send(cls, *message: object) -> None:
        cls.replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        cls.replies.flush()


@contextmanager
def step(seconds: float, refusal: Cause = Cause.REFUSED) -> Iterator[None]:
    """Wraps one call into an interpreter, in the child."""
    _Job.steps += 1
    if _Job.steps in _Job.fatal:
        raise RunError(cause=_Job.fatal[_Job.steps])
    if len(_Job.fatal) >= MAX_DEATHS and _Job.steps > max(_Job.fatal):
        raise RunError(
            f"the interpreter was given up after {MAX_DEATHS} crashes or hangs", Cause.CRASH
        )
    _Job.send("step", _Job.steps, seconds)
    faulthandler.dump_traceback_later(seconds, exit=True)  # needs no GIL, and no parent
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise RunError.of(error, refusal) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def serve(preload: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    _Job.replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # interpreters print
    _Job.replies.write(_READY)
    _Job.replies.flush()
    if hasattr(select, "poll"):
        threading.Thread(target=_end_with_parent, daemon=True).start()
    import_module(preload)
    gc.freeze()
    with suppress(EOFError):
        while True:
            _run_job()
            gc.collect()


def _end_with_parent() -> None:
    """A parent that is killed cannot end us, but its pipe hangs up."""
    requests = select.poll()
    requests.register(sys.stdin, select.POLLHUP)
    requests.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _run_job() -> None:
    (function, args, kwargs), _Job.fatal = pickle.load(sys.stdin.buffer)
    _Job.steps = 0
    try:
        _Job.send("returned", function(*args, **kwargs))
    except Exception as error:
        import traceback

        error.__notes__ = [traceback.format_exc()]  # type: ignore[attr-defined,unused-ignore]
        _Job.send("raised", error)
