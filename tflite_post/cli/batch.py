"""Several models at once: a process for each core, and no stop at a bad file."""

import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import tflite_post
from tflite_post import pipeline
from tflite_post.cli import unwind_on_signals
from tflite_post.cli.progress import progress
from tflite_post.errors import Error, RequestError, UsageError, printable
from tflite_post.options import OptimizeOptions
from tflite_post.runtime import sandbox


class Entry(NamedTuple):
    model: str
    status: int
    report: dict[str, Any] | None = None
    error: str | None = None

    def __str__(self) -> str:
        if self.report is None:
            return f"failed  {self.error}"
        before, after, check = (self.report[key] for key in ("before", "after", "check"))
        return (
            f"ok      {self.model}: {before['ops']:,} -> {after['ops']:,} ops, "
            f"{before['bytes']:,} -> {after['bytes']:,} bytes, "
            f"{check['verdict'] if check else 'not checked'}"
        )

    def details(self) -> Iterator[str]:
        """What callers of the model must know: new types with their scales, and the notes."""
        if self.report is None:
            return
        for side in ("input", "output"):
            old, new = (self.report[when][f"{side}s"] for when in ("before", "after"))
            were = {(port["signature"], port["name"]): port["type"] for port in old}
            for port in new:
                if were.get((port["signature"], port["name"])) != port["type"]:
                    scale, zero_point = port["scale"], port["zero_point"]
                    grid = f", scale {scale:.9g}, zero point {zero_point}" if scale else ""
                    yield f"The {side} '{port['name']}' is now {port['type']}{grid}."
        yield from self.report["notes"]


def optimize_all(models: list[str], output: str, keywords: Mapping[str, Any]) -> int:
    pipeline.parse(OptimizeOptions(**keywords))  # a bad option is one error, not one for each model
    if keywords.get("html"):
        raise UsageError("--html writes the page of one model. Run each by itself, or use --json.")
    paths, as_json = _paths(models), keywords.get("json")
    try:
        Path(output).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RequestError(f"cannot make the folder {output}: {error.strerror}.") from None

    def attempt(path: Path) -> Entry:
        try:
            report = sandbox.call(_optimize, path.absolute(), Path(output).absolute(), keywords)
            return Entry(str(path), 0, report)
        except Error as error:
            cause = str(error).removeprefix(f"{path.absolute()}: ")
            if isinstance(error, sandbox.ChildError) and keywords.get("no_validate"):
                cause = error.args[0]  # without the advice: a batch has children all the same
            return Entry(str(path), error.exit_status, error=f"{path}: {cause}")
        except Exception as error:
            return Entry(str(path), 1, error=f"{path}: this is a bug in tflite_post: {error!r}")

    pool = ThreadPoolExecutor(_cores())
    try:
        futures = [pool.submit(attempt, path) for path in paths]
        with progress("Optimizing", len(paths)) as advance:
            for count, future in enumerate(as_completed(futures), 1):
                entry = future.result()
                lines = [f"[{count}/{len(paths)}] {entry}", *(f"    {d}" for d in entry.details())]
                text = "\n".join(map(printable, lines))
                print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
                advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    entries = [future.result() for future in futures]
    if as_json:
        print(json.dumps({"models": [entry._asdict() for entry in entries]}, indent=2))
    else:
        print(f"\n{_summary(entries)}")
    return max(entry.status for entry in entries)


def _cores() -> int | None:
    """Those that this process may use, which in a container can be few of many."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _paths(models: list[str]) -> list[Path]:
    paths = [
        path
        for model in map(Path, models)
        for path in (
            sorted(model.glob("*.[tT][fF][lL][iI][tT][eE]")) if model.is_dir() else [model]
        )
    ]
    if not paths:
        raise UsageError(f"there is no .tflite file in {' or '.join(models)}.")
    name, count = Counter(path.name for path in paths).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} models are called {name}, and would overwrite each other.")
    return paths


def _optimize(path: Path, folder: Path, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """In a child process."""
    unwind_on_signals()
    result = tflite_post.optimize(path, **keywords)
    result.save(folder / path.name)
    return result.report.to_dict()


def _summary(entries: list[Entry]) -> str:
    reports = [entry.report for entry in entries if entry.report]
    totals = [
        f"{sum(r['before'][unit] for r in reports):,} -> "
        f"{sum(r['after'][unit] for r in reports):,} {unit}"
        for unit in ("ops", "bytes")
    ]
    counts = f"{len(reports)} written, {len(entries) - len(reports)} failed"
    return f"{counts}: {', '.join(totals)}." if reports else f"{counts}."
