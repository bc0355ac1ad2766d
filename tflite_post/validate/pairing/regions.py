"""Where two graphs differ: the changed regions, between anchors, the tensors that both have."""

from collections.abc import Collection, Iterable, Mapping

from tflite_post.analysis.weights import unpacks
from tflite_post.ir import Graph, Op, Tensor
from tflite_post.ops.effects import is_pure
from tflite_post.rewrite import Fidelity
from tflite_post.validate.pairing.pair import Pair, content
from tflite_post.validate.verdict import Gap, Suspect


class Region:
    """A changed region: the ops that give `a` in the original, and `b` in the result."""

    def __init__(self, pair: Pair, a: Tensor, ops_a: list[Op], b: Tensor, ops_b: list[Op]) -> None:
        self.pair, self.a, self.ops_a, self.b, self.ops_b = pair, a, ops_a, b, ops_b
        self.rules: list[str] = []
        self.origins = _origins(ops_a)  # the original ops that those rules touched
        self.fidelity = Fidelity.EXACT
        self.gaps: list[Gap] = []  # one for each run
        self.was_run = False
        self.was_swept = False  # its lookups were given every index
        self.unreached = ""  # a changed table of which some rows were never looked up
        self.has_exemptions = False  # some elements were free to differ
        self.is_refused = False  # the interpreter took an input on the original's side only
        self.must_run = False  # only the original's side runs, or an op that cannot run has changed
        self.why_not_run = "its result was always saturated, or no number"

    @property
    def is_broken(self) -> bool:
        return self.is_refused or (self.must_run and not self.was_run)

    @property
    def has_same_kinds(self) -> bool:
        """Whether it is the same ops on both sides, with other weights, options or scales."""
        return sorted(op.kind for op in self.ops_a) == sorted(op.kind for op in self.ops_b)

    @property
    def differs(self) -> bool:
        return any(gap.error for gap in self.gaps)

    def suspects(self, reason: str) -> list[Suspect]:
        """There is no rewrite to leave out where no rule touched it."""
        suspect = Suspect(self.pair.number, self.origins, tuple(self.rules), reason)
        return [suspect] if self.rules else []


class Differences:
    """Sorts the ops of `pair.b` into those that the original has too, and regions."""

    def __init__(self, pair: Pair, graphs: Mapping[Graph, Graph], default: Fidelity) -> None:
        self.pair, self.graphs, self.default = pair, graphs, default
        self.anchors_b: Collection[Tensor] = {*pair.counterparts, *pair.b.inputs}
        self.anchors_a: Collection[Tensor] = {*pair.counterparts.values(), *pair.a.inputs}
        self._rank_of_counterpart = {a: self._rank(b) for b, a in pair.counterparts.items()}
        self.regions: list[Region] = []
        self.changed: list[Op] = []
        self.faults: list[str] = []
        effects = (op for op in pair.a.ops if not op.outputs)
        for op in pair.b.ops:
            self._classify(op, self._counterpart(op) if op.outputs else next(effects, None))
        for a, b in pair.outputs:
            if pair.counterparts[b] is not a or (not b.producer and (a.producer or b.is_constant)):
                self._add(a, b, primary=True)
        if pair.touched is None and (lost := next(effects, None)):
            self.faults.append(f"The second model lacks {lost}.")
        self._compare_state_order()

    def _compare_state_order(self) -> None:
        """No tensor ties the reading of a variable to its writing, but their order matters."""
        for op in self.pair.b.ops:
            if op.kind != "VAR_HANDLE" or not op.outputs or op.out not in self.pair.counterparts:
                continue
            before = _uses(self.pair.counterparts[op.out], self.pair.a)
            after = _uses(op.out, self.pair.b)
            if before != after and sorted(before) == sorted(after):
                self.faults.append(f"The variable of {op} is read and written in another order.")

    def _counterpart(self, op: Op) -> Op | None:
        known = self.pair.counterparts
        return next((known[tensor].producer for tensor in op.outputs if tensor in known), None)

    def _classify(self, op: Op, old: Op | None) -> None:
        if old and self._is_same_kernel(old, op) and self._compare_inputs(old, op):
            return
        self.changed.append(op)
        if not op.outputs and self.pair.touched is None:
            self.faults.append(f"The first model has nothing like {op}.")
        for tensor in op.outputs:
            if counterpart := self.pair.counterparts.get(tensor):
                self._add(counterpart, tensor, primary=True)

    def _compare_inputs(self, old: Op, new: Op) -> bool:
        """Whether comparing their inputs is enough for two ops of the same kind and options."""
        inputs = zip(old.inputs, new.inputs, strict=True)
        moved = [(a, b) for a, b in inputs if not self._is_same(a, b)]
        if not moved:
            if not _is_declared_alike(old, new):
                self.changed.append(new)
            return True
        comparable = [(a, b) for a, b in moved if a and b and a.encoding == b.encoding]
        if is_pure(new) or len(comparable) < len(moved):
            return False
        # An impure op cannot run alone, so only the values that it reads are compared.
        for a, b in comparable:
            self._add(a, b, primary=False)
        return True

    def _is_same_kernel(self, old: Op, new: Op) -> bool:
        if old.kind != new.kind:
            return False
        if len(old.inputs) != len(new.inputs) or len(old.outputs) != len(new.outputs):
            return False
        if old.options is not new.options and not self._are_same_options(old, new):
            return False
        if any(old.extras) or any(new.extras):
            inner = [[t.encoding for t in op.extras.intermediates] for op in (old, new)]
            if old.extras.custom_options != new.extras.custom_options or inner[0] != inner[1]:
                return False
        return all(
            a.encoding == b.encoding and self.pair.counterparts.get(b, a) is a
            for a, b in zip(old.outputs, new.outputs, strict=True)
        )

    def _are_same_options(self, old: Op, new: Op) -> bool:
        if not new.options.graphs:
            return old.options == new.options

        def original(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(original, value))
            return self.graphs.get(value) if isinstance(value, Graph) else value

        return old.options.fields == {k: original(v) for k, v in new.options.fields.items()}

    def _is_same(self, a: Tensor | None, b: Tensor | None) -> bool:
        if a is None or b is None:
            return a is b
        if a.encoding != b.encoding:
            return False
        if b in self.pair.counterparts:
            return self.pair.counterparts[b] is a
        if a.producer and b.producer:
            packed = unpacks(a.producer) and a.producer.kind == b.producer.kind
            return packed and self._is_same(a.producer.input(0), b.producer.input(0))
        return not (a.producer or b.producer) and content(a) == content(b)

    def _add(self, a: Tensor, b: Tensor, primary: bool) -> None:
        """Add the region that ends in `a` and `b`. Unless `primary`, an anchor needs no ops."""
        ops_a = cone([a], self.anchors_a) if primary or a not in self.anchors_a else []
        ops_b = cone([b], self.anchors_b) if primary or b not in self.anchors_b else []
        # A rule may have moved an op, such as a reshape, from before `a` to after `b`. The
        # region then has to start before that op.
        for start in [t for op in ops_a for t in op.operands]:
            if ops_b and self._rank_of_counterpart.get(start, -1) > self._rank(b):
                ops_a = list(dict.fromkeys([*ops_a, *cone([start], self.anchors_a)]))
        region = Region(self.pair, a, ops_a, b, ops_b)
        rules = self._rules(ops_a)
        region.rules = sorted({name for name, _ in rules})
        region.fidelity = max((fidelity for _, fidelity in rules), default=self.default)
        self.regions.append(region)

    def _rank(self, b: Tensor) -> int:
        return self.pair.b.ops[b.producer] if b.producer else -1

    def _rules(self, ops: Iterable[Op]) -> set[tuple[str, Fidelity]]:
        touched = self.pair.touched or {}
        return {rule for origin in _origins(ops) for rule in touched.get(origin, ())}

    def inherit_rounding(self, region: Region) -> None:
        """Give a region the rules that rounded a tensor between the starts of its two sides.

        The starts differ when one rule rounds a tensor, and another merges it with an equal one.
        """
        ours = {t for op in region.ops_a for t in op.operands if t in self.anchors_a}
        theirs = {self.pair.counterparts.get(t) for op in region.ops_b for t in op.operands}
        if not self.pair.touched or ours == theirs - {None}:
            return
        ancestors = [set(cone([start], ())) for start in ours | theirs if start]
        between = set.union(*ancestors) - set.intersection(*ancestors)
        for op in between:
            for name, fidelity in self._rules([op]):
                if fidelity is not Fidelity.EXACT:
                    region.rules = sorted({*region.rules, name})
                    region.origins |= _origins([op])
                    region.fidelity = max(region.fidelity, fidelity)

    def upstream(self, ends: Iterable[Tensor], stops: Collection[Tensor] = ()) -> list[Region]:
        """The regions that these tensors of the result are computed from, back to `stops`."""
        reached = set(ends)
        reached |= {t for op in cone(reached, stops) for t in op.operands if t not in stops}
        return [region for region in self.regions if region.b in reached]

    @property
    def are_all_run(self) -> bool:
        return all(region.was_run for region in self.regions)


def _origins(ops: Iterable[Op]) -> frozenset[int]:
    return frozenset(op.origin for op in ops if op.origin is not None)


def _uses(handle: Tensor, graph: Graph) -> list[str]:
    return [op.kind for op in graph.ops if op in handle.readers]


def _is_declared_alike(old: Op, new: Op) -> bool:
    declared = [[tensor.declared for tensor in op.outputs] for op in (old, new)]
    return old.version == new.version and declared[0] == declared[1]


def cone(ends: Iterable[Tensor], anchors: Collection[Tensor]) -> list[Op]:
    """The ops that compute `ends` from `anchors`."""
    ops: dict[Op, None] = {}
    pending = [end.producer for end in ends]
    while pending:
        op = pending.pop()
        if op is not None and op not in ops:
            ops[op] = None
            pending += (tensor.producer for tensor in op.operands if tensor not in anchors)
    return list(ops)
