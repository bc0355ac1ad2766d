"""The command: arguments, printing and exit status."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from tflite_post.cli.arguments import parse
from tflite_post.errors import Error, printable

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    command, keywords = parse(arguments)
    try:
        from tflite_post.cli import commands

        status: int = getattr(commands, command)(**keywords)
        sys.stdout.flush()
    except Error as error:
        return fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return fail("interrupted.", INTERRUPTED)
    except BrokenPipeError:
        return 0  # the reader of the report has seen enough
    except MemoryError:
        return fail("out of memory.", 1)
    except Exception as error:
        return fail(f"this is a bug in tflite_post, so please report it: {error!r}", 1)
    return status


def fail(message: str, status: int) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return status


def run() -> None:
    """The entry point of the process, which spares it all that a short run does not need."""
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    if sandbox := sys.modules.get("tflite_post.runtime.sandbox"):
        sandbox.shut_down()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # freeing a large graph object by object takes longer than reading it
