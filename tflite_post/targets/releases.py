"""Old releases of the runtime: one that the user names, or all that run the model today."""

from collections.abc import Sequence

from tflite_post.ir import Model, Op
from tflite_post.ops.versions import (
    Runtime,
    broken_releases,
    format_runtime,
    needed_runtime,
    oldest_runtime,
)
from tflite_post.rewrite import DeclinedError
from tflite_post.targets.micro.kernels import runs_on_micro
from tflite_post.targets.target import Requirement, Target, describe

OUTSIDE_BUFFERS_SINCE = (2, 14, 0)
_ALWAYS_PORTABLE = (1, 14, 0)
_WAY_OUT = "--target litert"


def on_release(target: Target, release: Runtime) -> Target:
    def why_not(op: Op) -> str | None:
        if op.is_custom:
            return None  # users provide those
        if (needs := needed_runtime(op)) is None:
            return f"we know no release that has its version {op.version}"
        if needs > release:
            return f"it needs runtime {format_runtime(needs)}"
        if (span := broken_releases(op)) and span[0] <= release < span[1]:
            return f"that release fails on it, and {format_runtime(span[1])} does not"
        return None

    loads = target.loads_outside_buffers and release >= OUTSIDE_BUFFERS_SINCE
    requirement = Requirement(f"runtime {format_runtime(release)}", why_not)
    return target.requiring(requirement)._replace(loads_outside_buffers=loads)


class Portability:
    """Keeps a model running on every release that runs it now, and on TFLite Micro."""

    def __init__(self, model: Model) -> None:
        needed = filter(None, (needed_runtime(op) for op in model.ops() if not op.is_custom))
        self.release = max(_ALWAYS_PORTABLE, oldest_runtime(model), *needed)
        self.versions = dict(sorted({(op.kind, op.version) for op in model.ops()}))

    def __call__(self, op: Op, replaced: Sequence[Op]) -> None:
        if not runs_on_micro(op) and all(map(runs_on_micro, replaced)):
            raise DeclinedError(f"TFLite Micro lacks this form of {describe(op)}", _WAY_OUT)
        if (span := broken_releases(op)) and not any(map(broken_releases, replaced)):
            release = format_runtime(span[0])
            raise DeclinedError(f"runtime {release} fails on this {op.kind}", _WAY_OUT)
        newest = max((old.version for old in replaced), default=self.versions.get(op.kind))
        if newest is not None and op.version > newest:
            versions = f"from version {newest} to {op.version}"
            raise DeclinedError(f"it would raise {op.kind} {versions}", _WAY_OUT)
        if (needs := needed_runtime(op) or self.release) > self.release:
            lack = f"{op.kind} version {op.version} needs runtime {format_runtime(needs)}"
            raise DeclinedError(f"{lack}, newer than the rest", _WAY_OUT)
