"""Where a model must still run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence

from tflite_post.ir import Graph, Model, Op
from tflite_post.ops.kinds import BINARY, data_position
from tflite_post.ops.versions import (
    Runtime,
    broken_releases,
    format_runtime,
    needed_runtime,
    oldest_runtime,
    required_version,
)
from tflite_post.targets.cpu import BUILTIN_KERNELS, XNNPACK
from tflite_post.targets.device import Device
from tflite_post.targets.gpu import ACCELERATOR, CLASSIC_DELEGATE, OPENGL
from tflite_post.targets.micro.kernels import (
    CMSIS_NN,
    ESP_NN,
    MICRO_CUSTOM_OPS,
    REFERENCE_KERNELS,
    XTENSA,
    is_known_to_micro,
    runs_on_micro,
)

ALWAYS_PORTABLE = (1, 14, 0)
OUTSIDE_BUFFERS_SINCE = (2, 14, 0)
_FEW_OPS = 64
_WAY_OUT = "--target litert allows it"

_LITERT = (BUILTIN_KERNELS, XNNPACK, ACCELERATOR)
_VENDORS = (REFERENCE_KERNELS, CMSIS_NN, ESP_NN, XTENSA)
_DEVICES = {
    "portable": (*_LITERT, CLASSIC_DELEGATE, OPENGL, *_VENDORS),
    # The classic delegate lacks LiteRT's newer ops, but it must not break on a result.
    "litert": (*_LITERT, CLASSIC_DELEGATE.without_fallbacks()),
    "micro": (*_VENDORS, Device("LiteRT", (), BUILTIN_KERNELS.graph_limits)),
}
# Not Xtensa: converters give most dense layers a scale per channel, and no exact form lacks it.
_FITTED_VENDORS = (CMSIS_NN, ESP_NN)


def broadcasts(op: Op) -> bool:
    """The slopes of PRELU do not count: they are its weights."""
    is_elementwise = (op.kind in BINARY and op.kind != "PRELU") or op.kind == "SELECT_V2"
    return is_elementwise and len({tensor.shape for tensor in op.operands}) > 1


def describe(op: Op) -> str:
    """An op's kind with the type of its data."""
    x = op.optional_input(data_position(op.kind))
    return f"{x.dtype.label} {op.label}" if x else op.label


def one_of_each_sort(ops: Collection[Op]) -> list[Op]:
    """Enough of the ops for a `Target` to judge their replacements, however many there are."""
    if len(ops) <= _FEW_OPS:
        return list(ops)
    first: dict[object, Op] = {}
    for op in ops:
        sort = op.kind, op.version, required_version(op), runs_on_micro(op), broadcasts(op)
        first.setdefault(sort, op)
    return list(first.values())


class Target:
    """Decides which new ops a rewrite of `model` may bring in."""

    def __init__(
        self,
        model: Model,
        name: str,
        runtime: Runtime | None = None,
        explicit_broadcast: bool = False,
    ) -> None:
        self.explicit_broadcast = explicit_broadcast
        self.name = name
        self.runtime = runtime
        self.devices: tuple[Device, ...] = _DEVICES[name]
        needed = filter(None, (needed_runtime(op) for op in model.ops() if not op.is_custom))
        self._newest_runtime = max(ALWAYS_PORTABLE, *needed, oldest_runtime(model))
        self._newest_version: dict[str, int] = {}
        for op in model.ops():
            self._newest_version[op.kind] = max(op.version, self._newest_version.get(op.kind, 0))

    def __str__(self) -> str:
        runtime = [f"runtime {format_runtime(self.runtime)}"] if self.runtime else []
        return " and ".join(["TFLite Micro"] * (self.name == "micro") + runtime)

    @property
    def is_restricted(self) -> bool:
        """Whether it asks something of the ops that the model already has."""
        return self.name == "micro" or self.runtime is not None

    @property
    def loads_outside_buffers(self) -> bool:
        is_old = self.runtime is not None and self.runtime < OUTSIDE_BUFFERS_SINCE
        return self.name != "micro" and not is_old

    def misfit(self, op: Op) -> str | None:
        """Why an op cannot run there, if it cannot. On LiteRT, users provide the custom ops."""
        if self.runtime and not op.is_custom:
            if (needs := needed_runtime(op)) is None:
                return f"we know no release that has its version {op.version}"
            if needs > self.runtime:
                return f"it needs runtime {format_runtime(needs)}"
            if (span := broken_releases(op)) and span[0] <= self.runtime < span[1]:
                return f"that release fails on it, and {format_runtime(span[1])} does not"
        if self.name != "micro" or op.label in MICRO_CUSTOM_OPS:
            return None
        if runs_on_micro(op):
            limits = ((vendor, vendor.limit(op)) for vendor in _FITTED_VENDORS)
            return next((vendor.describe(op, limit) for vendor, limit in limits if limit), None)
        if is_known_to_micro(op.kind):
            return "TFLite Micro has no kernel for these types or options"
        return "TFLite Micro has no kernel for it"

    def version_for(self, op: Op, replaced: Sequence[Op]) -> int:
        """An op that needs no more than the one it replaces keeps that one's version."""
        needed = required_version(op)
        for old in replaced:
            if old.kind == op.kind and needed == required_version(old):
                return old.version
        return needed

    def graph_faults(self, graphs: Iterable[Graph]) -> Counter[tuple[str, Hashable]]:
        """The consequence and the description of each fault that no single op shows."""
        return Counter(
            fault for graph in graphs for d in self.devices for fault in d.graph_faults(graph)
        )

    def regression(self, new_ops: Collection[Op], old_ops: Collection[Op]) -> str | None:
        """What one of the devices would do worse with the new ops than with the old ones."""
        for device in self.devices:
            if regression := device.regression(new_ops, old_ops):
                return regression
        return None

    def objection(self, op: Op, replaced: Sequence[Op]) -> str | None:
        """Why `op` may not take the place of the ops in `replaced`, if it may not."""
        if op.is_custom:
            return None  # rules bring in none that the model does not have
        if self.explicit_broadcast and broadcasts(op) and not any(map(broadcasts, replaced)):
            return f"{op.kind} would broadcast, which --explicit-broadcast rules out"
        alike = [old for old in replaced if old.kind == op.kind]
        needs = needed_runtime(op) or self._newest_runtime
        named = f"{op.kind} version {op.version}"
        if self.runtime and needs > self.runtime:
            return f"{named} needs a newer runtime than --runtime names"
        broken = None if any(map(broken_releases, alike)) else broken_releases(op)
        if broken and self.runtime and broken[0] <= self.runtime < broken[1]:
            return f"the release that --runtime names fails on this form of {op.kind}"
        if self.name == "litert":
            return None
        if not runs_on_micro(op) and all(map(runs_on_micro, alike)):
            return f"TFLite Micro lacks this form of {describe(op)}; {_WAY_OUT}"
        if self.name == "micro":
            return None
        if broken:
            return f"runtime {format_runtime(broken[0])} fails on this {op.kind}; {_WAY_OUT}"
        newest = max((old.version for old in alike), default=self._newest_version.get(op.kind))
        if newest is not None and op.version > newest:
            return f"it would raise {op.kind} from version {newest} to {op.version}; {_WAY_OUT}"
        if needs > self._newest_runtime:
            return f"{named} needs runtime {format_runtime(needs)}, newer than the rest; {_WAY_OUT}"
        return None
