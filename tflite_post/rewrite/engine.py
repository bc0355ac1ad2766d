"""Applies rules until none fires. Only it knows fidelity, targets and file growth."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.inference import analyze, declare_new_shapes, refresh
from tflite_post.analysis.special_values import SpecialValues
from tflite_post.ir import DType, Graph, Model, Op, Tensor
from tflite_post.ops.kinds import COPIES
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.guards import DeclinedError, require
from tflite_post.rewrite.pattern import Matcher
from tflite_post.rewrite.rule import Fidelity, GraphPass, LocalRule, Proposal, Refusal, Rule
from tflite_post.rewrite.sensitivity import Sensitivity
from tflite_post.rewrite.size_model import SizeModel
from tflite_post.rewrite.worklist import Worklist
from tflite_post.targets.target import Target, one_of_each_sort

_MAX_REWRITES_PER_OP = 50
_NEIGHBOURS = 8  # beyond so many, a tensor's readers wait for the next sweep
_MAX_INPUTS = 64  # a wider op waits for its turn too, or it would be read again for each input
_SLACK = 128  # bytes that one rewrite may add, in the hope that those after it save more


class Site(NamedTuple):
    """A rule at an op of the file that was read. Without an op, it is that rule anywhere."""

    rule: str
    graph: int | None = None
    op: int | None = None


class Policy(NamedTuple):
    target: Target
    lossy: bool = False
    disabled: Collection[str] = ()
    explain: bool = False
    vetoes: Mapping[Site, str] = MappingProxyType({})
    """The rewrites that turned out to harm the model as a whole, each with the reason."""
    max_rewrites: float = math.inf


class Log:
    """What the driver did, and what it declined in the end."""

    def __init__(self) -> None:
        self.fired: Counter[tuple[str, Fidelity]] = Counter()
        self.sites: list[Site] = []  # of the driver's rewrites, in order
        self.growth = 0  # of the file, by estimate
        self.declined: list[tuple[str, Refusal]] = []
        # By graph, then by the number of an op in the file that was read.
        self.touched: dict[Graph, dict[int, set[tuple[str, Fidelity]]]] = {}

    def copy(self) -> Log:
        other = Log()
        other.fired, other.sites = self.fired.copy(), self.sites.copy()
        other.touched = {
            graph: {origin: rules.copy() for origin, rules in touched.items()}
            for graph, touched in self.touched.items()
        }
        return other

    def record(self, name: str, fidelity: Fidelity, graph: Graph, ops: Iterable[Op]) -> None:
        self.fired[name, fidelity] += 1
        touched = self.touched.setdefault(graph, {})
        # New ops stand for the first of `ops`, so it answers for all that went into them.
        origins = [op.origin for op in ops if op.origin is not None]
        for origin in origins:
            touched.setdefault(origin, set()).add((name, fidelity))
            touched[origins[0]] |= touched[origin]


def rewrite(model: Model, rules: Sequence[Rule], policy: Policy, log: Log) -> None:
    """Rewrite every graph of an analyzed model to a fixed point."""
    # What only a signature returns is an output all the same, so its graph reads it meanwhile.
    hidden = {
        tensor: signature.graph
        for signature in model.signatures
        for tensor in signature.outputs.values()
        if signature.graph not in tensor.readers
    }
    for tensor, graph in hidden.items():
        tensor.readers[graph] = []
    with np.errstate(all="ignore"):
        _Driver(model, rules, policy, log).run()
    for tensor, graph in hidden.items():
        del tensor.readers[graph]


class _Driver:
    def __init__(self, model: Model, rules: Sequence[Rule], policy: Policy, log: Log) -> None:
        self.model, self.policy, self.log = model, policy, log
        self.size_model, self.worklist = SizeModel(model), Worklist()
        self.sensitivity: Sensitivity | None = None
        self.special_values: SpecialValues | None = None
        self.applied = 0
        self.rewrites_left = _MAX_REWRITES_PER_OP * (1 + sum(1 for _ in model.ops()))
        self.declined: dict[Rule | None, list[tuple[str, Refusal]]] = {}
        active = [rule for rule in rules if policy.explain or rule.name not in policy.disabled]
        passes = [rule for rule in rules if isinstance(rule, GraphPass)]
        # None stands for the local rules. The order is the same whatever is left out.
        self.stages = [s for s in (*passes[:1], None, *passes[1:]) if s is None or s in active]
        self.matcher = Matcher({r: r.pattern for r in active if isinstance(r, LocalRule)})

    def run(self) -> None:
        """Take the stages in turn, until each has had a look and none changed anything."""
        stages, turn, idle = self.stages, 0, 0
        while idle < len(stages):
            stage, before = stages[turn % len(stages)], self.rewrites_left
            self.refusals = self.declined[stage] = []
            for graph in self.model.graphs:
                self.run_pass(stage, graph) if stage else self.sweep(graph)
            turn, idle = turn + 1, idle + 1
            if self.rewrites_left < before:
                idle, self.sensitivity, self.special_values = 0, None, None
                for graph in self.model.graphs:
                    graph.sort()
                if any(op.options.graphs for op in self.model.ops()):
                    analyze(self.model)
                    self.worklist = Worklist()
        self.log.declined = [entry for entries in self.declined.values() for entry in entries]

    def run_pass(self, rule: GraphPass, graph: Graph) -> None:
        for outcome in rule.function(graph):
            try:
                if isinstance(outcome, Refusal):
                    raise DeclinedError(outcome.reason)
                self.apply(rule, graph, outcome)
            except DeclinedError as reason:
                self.refusals.append((rule.name, Refusal(outcome.site, str(reason))))

    def sweep(self, graph: Graph) -> None:
        """Visit each op in order, and at once again those around a change."""
        for first in filter(self.worklist.is_due, list(graph.ops)):
            pending = [first]
            while pending:
                op = pending.pop()
                if op in graph.ops and not op.is_opaque:
                    pending += self.visit(graph, op)

    def visit(self, graph: Graph, op: Op) -> list[Op]:
        refused = len(self.refusals)
        for rule, match in self.matcher.matches(op):
            try:
                if proposal := rule.propose(op, match):
                    return self.apply(rule, graph, proposal)
            except DeclinedError as reason:
                self.refusals.append((rule.name, Refusal(op, str(reason))))
        if len(self.refusals) == refused:  # the cause of a refusal may lie anywhere
            self.worklist.settle(op)
        return []

    def apply(self, rule: Rule, graph: Graph, proposal: Proposal) -> list[Op]:
        """Accept a proposal or raise. Returns the ops that deserve another look."""
        change = Change(graph, proposal)
        fidelity = self.fidelity(rule, change)
        growth = self.vet(change)
        self.require_ordinary_numbers(change)
        if fidelity is Fidelity.LOSSY and not self.policy.lossy:
            raise DeclinedError("it could move a quantized or float16 value; --lossy allows it")
        require(rule.name not in self.policy.disabled, "--only or --skip leaves this rule out")
        site = Site(rule.name, graph.origin, change.site.origin)
        self.require_no_veto(site)
        self.applied += 1
        self.rewrites_left -= 1
        if self.rewrites_left < 0:
            raise RuntimeError(f"the rules go in a circle, {rule.name} among them")

        holders = change.commit()
        read = (t for op in (*change.old_ops, *change.new_ops) for t in op.operands)
        self.worklist.touch([*holders, *(tensor for tensor in read if not tensor.is_constant)])
        self.size_model.record(change.new_tensors, change.old_tensors)
        self.log.record(rule.name, fidelity, graph, [change.site, *change.old_ops])
        self.log.sites.append(site)
        self.log.growth += growth
        if self.special_values:
            self.special_values.follow(change.new_ops)
        # Either side may take the other's readers.
        moved = (*change.values, *change.values.values())
        if self.sensitivity and any(tensor in self.sensitivity for tensor in moved):
            self.sensitivity.mark([*holders, *(t for op in change.new_ops for t in op.operands)])
        for holder in holders:
            if holder.is_constant or holder.entries is not None:
                refresh(_readers(holder, None))
        readers = (op for holder in holders for op in _readers(holder))
        return [
            *(op for op in readers if len(op.inputs) <= _MAX_INPUTS),
            *reversed(change.new_ops),
        ]

    def fidelity(self, rule: Rule, change: Change) -> Fidelity:
        if change.is_exact or rule.fidelity is not Fidelity.ROUNDING:
            return Fidelity.EXACT if change.is_exact else rule.fidelity
        self.sensitivity = self.sensitivity or Sensitivity(self.model)
        if any(old in self.sensitivity for old in change.values):
            return Fidelity.LOSSY
        rounded = (t for t in change.new_tensors if not _is_rearranged(t, change.old_tensors))
        involved = (*change.values, *rounded)
        is_coarse = any(t.is_quantized or t.dtype is DType.FLOAT16 for t in involved)
        return Fidelity.LOSSY if is_coarse else Fidelity.ROUNDING

    def vet(self, change: Change) -> int:
        """Holds every rule to "never worse" and "runs where it ran". Returns the bytes added."""
        require(len(change.new_ops) <= len(change.old_ops), "it would leave more ops than before")
        growth = self.size_model.growth(
            (change.new_ops, change.old_ops), (change.new_tensors, change.old_tensors)
        )
        require(growth <= _SLACK, f"the file would grow by about {growth} bytes")
        replaced, target = one_of_each_sort(change.old_ops), self.policy.target
        declare_new_shapes(change.new_ops)
        for op in change.new_ops:
            op.version = target.version_for(op, replaced)
        new_readers, old_readers = change.rebound_readers()
        # First, since no option helps against it.
        if regression := target.regression(
            [*change.new_ops, *new_readers], [*change.old_ops, *old_readers]
        ):
            raise DeclinedError(regression)
        for op in change.new_ops:
            if objection := target.objection(op, replaced):
                raise DeclinedError(objection)
        return growth

    def require_ordinary_numbers(self, change: Change) -> None:
        if not change.changes_arithmetic:
            return
        special = self.special_values = self.special_values or SpecialValues(self.model)
        computing = (op for op in change.old_ops if op.kind not in COPIES)
        is_finite = not any(map(special.meets_non_finite, computing))
        require(is_finite, "a NaN or an infinity can arise here, on which kernels disagree")
        is_unsigned = not any(map(special.has_telling_zeros, change.values))
        require(is_unsigned, "it could change the sign of a zero, which a later op tells apart")

    def require_no_veto(self, site: Site) -> None:
        require(self.applied < self.policy.max_rewrites, "the rewrites before it were enough")
        if vetoes := self.policy.vetoes:
            for key in (site, Site(site.rule)):
                require(key not in vetoes, vetoes.get(key, ""))


def _is_rearranged(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether a constant has the very numbers of another, so that nothing was rounded."""
    if tensor.dtype is DType.FLOAT32 or (value := tensor.value) is None:
        return False
    alike = (other.value for other in others if other.encoding == tensor.encoding)
    return any(
        v is not None and np.array_equal(np.sort(v, None), np.sort(value, None)) for v in alike
    )


def _readers(tensor: Tensor, most: int | None = _NEIGHBOURS) -> list[Op]:
    return [reader for reader in islice(tensor.readers, most) if isinstance(reader, Op)]
