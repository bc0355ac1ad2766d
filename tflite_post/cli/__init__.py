"""The command: arguments, printing and exit status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from tflite_post.cli.arguments import parse
from tflite_post.errors import Error, printable

INTERRUPTED = 130
_SANDBOX = "tflite_post.runtime.sandbox"


class _Outlet:
    """A stream that may be closed or full, without stopping the work or hiding its outcome."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except BrokenPipeError:
            pass  # its reader has seen enough
        except OSError as error:
            self.failure = error

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    with redirect_stdout(_Outlet(sys.stdout)) as stdout, redirect_stderr(_Outlet(sys.stderr)):
        status = _execute(arguments)
        stdout.flush()
        if stdout.failure and not status:
            cause = stdout.failure.strerror
            return fail(f"the work is done, but its report could not be printed: {cause}.", 1)
    return status


def _execute(arguments: Sequence[str] | None) -> int:
    try:
        command, keywords = parse(arguments)
        from tflite_post.cli import commands

        return int(getattr(commands, command)(**keywords))
    except SystemExit as ending:  # after --help, --version or bad usage
        return int(ending.code or 0)
    except Error as error:
        return fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return fail("interrupted.", INTERRUPTED)
    except MemoryError:
        return fail("out of memory.", 1)
    except Exception as error:
        return fail(f"this is a bug in tflite_post, so please report it: {error!r}", 1)


def fail(message: str, status: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr, flush=True)
    return status


def unwind_on_signals() -> None:
    """Make a request to end raise `KeyboardInterrupt`, so that drafts and children are removed."""
    known = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")]
    heeded = [number for number in known if number and signal.getsignal(number) != signal.SIG_IGN]

    def interrupt(*_: object) -> None:
        for number in heeded:  # a second request must not cut the removal short
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in heeded:
        signal.signal(number, interrupt)


def run() -> None:
    """The entry point of the process, which spares it all that a short run does not need."""
    gc.disable()  # a run is short and frees little: this saves about 15% of it
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = INTERRUPTED
    try:
        unwind_on_signals()
        status = main()
    finally:
        with suppress(KeyboardInterrupt):
            if shut_down := getattr(sys.modules.get(_SANDBOX), "shut_down", None):
                shut_down()
        os._exit(status)  # tearing Python down would add a third to a short run
