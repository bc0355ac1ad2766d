"""Several models at once: a process for each core, and no stop at a bad file."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import tflite_post
from tflite_post.cli.progress import progress
from tflite_post.errors import Error, RequestError, UsageError, printable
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


def optimize_all(models: list[str], output: str, keywords: Mapping[str, Any]) -> int:
    paths, as_json = _paths(models), keywords.get("json")
    try:
        Path(output).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RequestError(f"cannot make the folder {output}: {error.strerror}.") from None

    def attempt(path: Path) -> Entry:
        try:
            return Entry(
                str(path),
                0,
                sandbox.call(_optimize, path.absolute(), Path(output).absolute(), keywords),
            )
        except Error as error:
            cause = str(error).removeprefix(f"{path.absolute()}: ")
            return Entry(str(path), error.exit_status, error=f"{path}: {cause}")
        except Exception as error:
            return Entry(str(path), 1, error=f"{path}: this is a bug in tflite_post: {error!r}")

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        futures = [pool.submit(attempt, path) for path in paths]
        with progress("Optimizing", len(paths)) as advance:
            for count, future in enumerate(as_completed(futures), 1):
                line = f"[{count}/{len(paths)}] {future.result()}"
                print(printable(line), file=sys.stderr if as_json else sys.stdout, flush=True)
                advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    entries = [future.result() for future in futures]
    print(
        json.dumps({"models": [e._asdict() for e in entries]}, indent=2)
        if as_json
        else _summary(entries)
    )
    return max(entry.status for entry in entries)


def _paths(models: list[str]) -> list[Path]:
    paths = [
        path
        for model in map(Path, models)
        for path in (sorted(model.glob("*.tflite")) if model.is_dir() else [model])
    ]
    if not paths:
        raise UsageError(f"there is no .tflite file in {models[0]}.")
    name, count = Counter(path.name for path in paths).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} models are called {name}, and would overwrite each other.")
    return paths


def _optimize(path: Path, folder: Path, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """In a child process."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its draft and its child go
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
    return f"\n{len(reports)} written, {len(entries) - len(reports)} failed: {', '.join(totals)}."
