"""A progress bar on a terminal, for runs that last long enough to need one."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PATIENCE = 1.0  # seconds; a shorter run does not even import `rich`


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one more step as done."""
    steps: list[None] = []
    finished = threading.Event()

    def show() -> None:
        if finished.wait(_PATIENCE):
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn(title, markup=False), BarColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        with Progress(
            *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
        ) as bar:
            task = bar.add_task(title, total=total)
            while not finished.wait(0.1):
                bar.update(task, completed=len(steps))

    with ExitStack() as stack:
        if sys.stderr.isatty():
            thread = threading.Thread(target=show, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(finished.set)
        yield lambda: steps.append(None)
