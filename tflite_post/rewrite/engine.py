"""Applies rules until none fires. Nothing else commits a rewrite, or judges one."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from tflite_post.analysis.inference import analyze, declare_new_shapes, refresh
from tflite_post.diagnostic import Diagnostic
from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.ops.versions import required_version
from tflite_post.rewrite.change import Change
from tflite_post.rewrite.cost import CostModel, Goal, Measure
from tflite_post.rewrite.guards import DeclinedError, require
from tflite_post.rewrite.log import Log, Site
from tflite_post.rewrite.numerics import Numerics
from tflite_post.rewrite.pattern import Matcher
from tflite_post.rewrite.rule import Fidelity, GraphPass, LocalRule, Proposal, Refusal, Rule
from tflite_post.rewrite.size_model import SizeModel
from tflite_post.rewrite.worklist import Worklist

_MAX_REWRITES_PER_OP = 50
_MAX_NEIGHBOURS = 8  # beyond so many, a tensor's readers wait for the next sweep
_MAX_INPUTS = 64  # a wider op waits for its turn too, or it would be read again for each input


class Policy(NamedTuple):
    target: CostModel
    goal: Goal = Goal()
    lossy: bool = False
    disabled: Collection[str] = ()
    explain: bool = False
    must_gain: bool = False  # as for lowerings, which would undo each other at equal cost
    # What turned out to harm the model as a whole, each with the reason.
    vetoes: Mapping[Site, str] = MappingProxyType({})
    kept_ops: Mapping[Callable[[Op], bool], str] = MappingProxyType({})
    max_rewrites: float = math.inf  # counted in the log


class Engine:
    def __init__(self, model: Model, policy: Policy, log: Log) -> None:
        self.model, self.policy, self.log = model, policy, log
        self.size_model, self.numerics = SizeModel(model), Numerics(model)
        self.worklist = Worklist()
        self.last_rewrite = len(log.sites) + _MAX_REWRITES_PER_OP * (1 + len([*model.ops()]))

    def run(self, rules: Sequence[Rule]) -> list[Diagnostic]:
        """Rewrite every graph to a fixed point. Returns what was declined there."""
        policy = self.policy
        active = [rule for rule in rules if policy.explain or rule.name not in policy.disabled]
        passes = [rule for rule in rules if isinstance(rule, GraphPass)]
        # None stands for the local rules. The order is the same whatever is left out.
        stages = [s for s in (*passes[:1], None, *passes[1:]) if s is None or s in active]
        self.matcher = Matcher({r: r.pattern for r in active if isinstance(r, LocalRule)})
        declined: dict[Rule | None, list[Diagnostic]] = {}
        turn = idle = 0
        with _signature_outputs_read(self.model), np.errstate(all="ignore"):
            while idle < len(stages):
                stage = stages[turn % len(stages)]
                self.declined = declined[stage] = []
                turn, idle = turn + 1, 0 if self._run_stage(stage) else idle + 1
        return [diagnostic for found in declined.values() for diagnostic in found]

    def _run_stage(self, stage: GraphPass | None) -> bool:
        """Returns whether it changed anything."""
        before = len(self.log.sites)
        for graph in self.model.graphs:
            self._run_pass(stage, graph) if stage else self._sweep(graph)
        if len(self.log.sites) == before:
            return False
        self.numerics = Numerics(self.model)
        for graph in self.model.graphs:
            graph.sort()
        if any(op.options.graphs for op in self.model.ops()):
            analyze(self.model)
            self.worklist = Worklist()
        return True

    def _run_pass(self, rule: GraphPass, graph: Graph) -> None:
        for outcome in rule.function(graph):
            try:
                if isinstance(outcome, Refusal):
                    raise DeclinedError(outcome.reason, outcome.option)
                self.apply(rule, graph, outcome)
            except DeclinedError as error:
                self.declined.append(Diagnostic(rule.name, outcome.site, str(error), error.option))

    def _sweep(self, graph: Graph) -> None:
        """Visit each op in order, and at once again those around a change."""
        for first in filter(self.worklist.is_due, list(graph.ops)):
            pending = [first]
            while pending:
                op = pending.pop()
                if op in graph.ops and not op.is_opaque:
                    pending += self._visit(graph, op)

    def _visit(self, graph: Graph, op: Op) -> list[Op]:
        refusals = len(self.declined)
        for rule, match in self.matcher.matches(op):
            try:
                if proposal := rule.propose(op, match):
                    return self.apply(rule, graph, proposal)
            except DeclinedError as error:
                self.declined.append(Diagnostic(rule.name, op, str(error), error.option))
        if len(self.declined) == refusals:  # the cause of a refusal may lie anywhere
            self.worklist.settle(op)
        return []

    def apply(self, rule: Rule, graph: Graph, proposal: Proposal) -> list[Op]:
        """Commit a proposal, or raise DeclinedError. Returns the ops that deserve another look."""
        change, policy = Change(graph, proposal), self.policy
        site = Site(rule.name, graph.origin, change.site.origin)
        # A lowering is worth what it gains, whatever a rule would be held to.
        if self._gain(change) != "unsupported" or not policy.must_gain:
            policy.target.admit(change.new_ops, change.old_ops)
            self.numerics.require_no_special_values(change)
        steps = self._steps(rule, proposal, change)
        is_faithful = policy.lossy or all(step[1] is not Fidelity.LOSSY for step in steps)
        require(is_faithful, "it could move a quantized or float16 value", "--lossy")
        require(rule.name not in policy.disabled, "--only or --skip leaves this rule out")
        self._require_no_veto(site, change)
        if len(self.log.sites) > self.last_rewrite:
            raise RuntimeError(f"the rules go in a circle, {rule.name} among them")
        self.log.sites.append(site)
        return self._commit(change, steps)

    def apply_requested(self, rule: Rule, graph: Graph, proposal: Proposal) -> None:
        """Commit what the user has asked for, whatever it costs."""
        change = Change(graph, proposal)
        self._commit(change, self._steps(rule, proposal, change))
        graph.sort()

    def _steps(self, rule: Rule, proposal: Proposal, change: Change) -> list[tuple[str, Fidelity]]:
        steps: Sequence[tuple[Rule, bool]] = proposal.steps or [(rule, proposal.is_exact)]
        return [(r.name, self.numerics.fidelity(r, is_exact, change)) for r, is_exact in steps]

    def _gain(self, change: Change) -> Measure | None:
        declare_new_shapes(change.new_ops)
        _set_versions(change.new_ops, () if self.policy.must_gain else change.old_ops)
        new_readers, old_readers = change.rebound_readers()
        before = self.policy.target.cost([*change.old_ops, *old_readers])
        after = self.policy.target.cost([*change.new_ops, *new_readers])
        if after.unsupported > before.unsupported:
            self.policy.target.admit(change.new_ops, change.old_ops)  # it can name the op
        gain = self.policy.goal.gain(before, after._replace(bytes=self.size_model.rise(change)))
        require(gain or not self.policy.must_gain, "it would gain nothing on the target")
        return gain

    def _require_no_veto(self, site: Site, change: Change) -> None:
        policy = self.policy
        require(len(self.log.sites) < policy.max_rewrites, "the rewrites before it are on trial")
        for key in (site, Site(site.rule)) if policy.vetoes else ():
            require(key not in policy.vetoes, policy.vetoes.get(key, ""))
        for is_kept, reason in policy.kept_ops.items():
            require(not any(map(is_kept, change.old_ops)), reason)

    def _commit(self, change: Change, steps: Iterable[tuple[str, Fidelity]]) -> list[Op]:
        self.log.growth += self.size_model.record(change)
        holders = change.commit()
        read = (t for op in (*change.old_ops, *change.new_ops) for t in op.operands)
        self.worklist.touch([*holders, *(tensor for tensor in read if not tensor.is_constant)])
        for name, fidelity in steps:
            self.log.record(name, fidelity, change.graph, [change.site, *change.old_ops])
        self.numerics.follow(change, holders)
        for holder in holders:
            if holder.is_constant or holder.entries is not None:
                refresh(_readers(holder, None))
        readers = (op for holder in holders for op in _readers(holder))
        narrow = [op for op in readers if len(op.inputs) <= _MAX_INPUTS]
        return [*narrow, *reversed(change.new_ops)]


@contextmanager
def _signature_outputs_read(model: Model) -> Iterator[None]:
    """What only a signature returns is an output all the same, so its graph reads it meanwhile."""
    hidden = {
        tensor: signature.graph
        for signature in model.signatures
        for tensor in signature.outputs.values()
        if signature.graph not in tensor.readers
    }
    for tensor, graph in hidden.items():
        tensor.readers[graph] = []
    yield
    for tensor, graph in hidden.items():
        del tensor.readers[graph]


def _set_versions(new_ops: Collection[Op], old_ops: Collection[Op]) -> None:
    """An op that needs no more than one that it replaces keeps that one's version."""
    kinds = {op.kind for op in new_ops}
    alike = [op for op in old_ops if op.kind in kinds]
    stated = {(op.kind, required_version(op)): op.version for op in reversed(alike)}
    for op in new_ops:
        needed = required_version(op)
        op.version = stated.get((op.kind, needed), needed)


def _readers(tensor: Tensor, limit: int | None = _MAX_NEIGHBOURS) -> list[Op]:
    return [reader for reader in islice(tensor.readers, limit) if isinstance(reader, Op)]
