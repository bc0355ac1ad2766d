"""Hands a check to a child process, which alone imports the code that does it."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

from tflite_post.errors import UsageError
from tflite_post.format import ModelFile
from tflite_post.ir import Array
from tflite_post.rewrite import Fidelity
from tflite_post.runtime import sandbox
from tflite_post.runtime.session import Kernels
from tflite_post.validate.pairing.pair import Lineage
from tflite_post.validate.verdict import Check, Limits

CHECKER = "tflite_post.validate.checker"


class Job(NamedTuple):
    original: ModelFile
    result: ModelFile
    lineages: Sequence[Lineage] | None = None  # without them, tensors pair by name
    fidelity: Fidelity = Fidelity.EXACT  # of a difference that no rule owns up to
    limits: Limits = Limits()
    samples: Mapping[str, Array] | None = None
    interpreter: str = "litert"
    timeout: float | None = None
    device_kernels: tuple[Kernels, ...] = ()  # further kernels that the result must run on


def check(job: Job) -> Check:
    if job.interpreter == "tensorflow" and not find_spec("tensorflow"):
        raise UsageError("--interpreter tensorflow needs the extra 'tensorflow' installed.")
    return sandbox.call(_check, job)


def _check(job: Job) -> Check:
    outcome: Check = import_module(CHECKER).run(job)
    return outcome
