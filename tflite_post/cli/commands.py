"""One function for each command. The API is imported late, so that the check can start first."""

import os
from typing import Any

import tflite_post
from tflite_post.cli.progress import progress
from tflite_post.errors import UsageError, printable
from tflite_post.runtime import sandbox

_CHECKER = "tflite_post.validate.checker"  # `validate.CHECKER`, without importing numpy


def optimize(models: list[str], output: str, **keywords: Any) -> int:
    is_new_folder = output.endswith(("/", os.sep)) and not os.path.isdir(output)
    if len(models) > 1 or os.path.isdir(models[0]) or is_new_folder:
        from tflite_post.cli.batch import optimize_all

        return optimize_all(models, output, keywords)
    if os.path.isdir(output):
        output = os.path.join(output, os.path.basename(models[0]))
    if (page := keywords.get("html")) and os.path.realpath(page) == os.path.realpath(output):
        raise UsageError("--html and --output name the same file.")
    if not keywords.get("no_validate"):
        sandbox.warm_up(_CHECKER)
    from tflite_post.report.destinations import require_writable

    require_writable(output)
    try:
        with progress("Optimizing and checking"):
            result = tflite_post.optimize(models[0], **keywords)
    except tflite_post.MismatchError as error:
        print(error.report)
        raise
    result.save(output)
    print(result.report)
    return 0


def compare(a: str, b: str, **keywords: Any) -> int:
    sandbox.warm_up(_CHECKER)
    with progress("Comparing"):
        comparison = tflite_post.compare(a, b, **keywords)
    print(comparison)
    return 0 if comparison else 1


def inspect(model: str, **keywords: Any) -> int:
    with progress("Inspecting"):
        inspection = tflite_post.inspect(model, **keywords)
    print(inspection)
    return 0


def export(model: str, output: str, **keywords: Any) -> int:
    print(*map(printable, tflite_post.export(model, output, **keywords)), sep="\n")
    return 0


def rules(json: bool = False) -> int:
    from tflite_post.pipeline import CATALOGUE
    from tflite_post.report.catalogue import Catalogue

    catalogue = Catalogue(CATALOGUE)
    print(catalogue.to_json() if json else catalogue)
    return 0
