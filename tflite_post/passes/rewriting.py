"""Runs rules through the engine, and leaves out each rewrite that harms the model as a whole."""

import math
from collections.abc import Sequence

from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.analysis.resizing import open_shapes, resizable_inputs
from tflite_post.passes.legalize import LOWERINGS
from tflite_post.passes.state import State, model_pass
from tflite_post.rewrite import DeclinedError, Rule
from tflite_post.rewrite.cost import Harm
from tflite_post.rewrite.engine import Engine
from tflite_post.rewrite.log import Site

_VETOES_PER_RULE = 3  # after so many, the rule is left out everywhere


@model_pass(lambda state: not (state.frozen or state.is_simplified))
def simplify(state: State) -> None:
    _Rewriter(state, state.request.catalogue, must_gain=False).run()
    state.is_simplified = True


@model_pass(lambda state: state.target.time and not state.frozen)
def tune(state: State) -> None:
    """A speed-up is a lowering, or a rule of the target's own, that takes less time there."""
    declined = state.log.declined
    _Rewriter(state, (*state.target.rules, *LOWERINGS), must_gain=True).run()
    state.log.declined = declined


class _Rewriter:
    def __init__(self, state: State, rules: Sequence[Rule], must_gain: bool) -> None:
        self.state, self.rules, self.earlier = state, rules, state.log
        target = state.target.for_model(state.model)
        self.policy = state.policy._replace(target=target, must_gain=must_gain)

    def run(self) -> None:
        if self._attempt() is None:
            return
        self.state.snapshot.restore()
        self.state.ceiling.admit(bool(self.state.edited))  # an earlier edit may be the cause
        while harm := self._attempt():
            policy = self.policy
            if harm.shields and harm.shields not in policy.kept_ops:
                kept_ops = {**policy.kept_ops, harm.shields: harm.reason}
                self.policy = policy._replace(kept_ops=kept_ops)
                continue
            culprit, harm = self._bisect(harm)
            if sum(site.rule == culprit.rule for site in policy.vetoes) >= _VETOES_PER_RULE:
                culprit = Site(culprit.rule)
            self.policy = policy._replace(vetoes={**policy.vetoes, culprit: harm.reason})

    def _bisect(self, harm: Harm) -> tuple[Site, Harm]:
        """A rewrite before which the model is well, and after which it is not."""
        sites = self.state.log.sites
        good, bad = len(self.earlier.sites), len(sites)
        while bad - good > 1:
            middle = (good + bad) // 2
            if found := self._attempt(middle):
                bad, harm = middle, found
            else:
                good = middle
        return sites[good], harm

    def _attempt(self, max_rewrites: float = math.inf) -> Harm | None:
        """Rewrite the model as this pass found it. Returns what is worse than it may be."""
        state, model = self.state, self.state.model
        if state.log.sites != self.earlier.sites:
            state.snapshot.restore()
        state.log = log = self.earlier.copy()
        policy, opened = self.policy._replace(max_rewrites=max_rewrites), None
        # A rewrite can bring an input up to weights that fix its size, which allows others.
        while opened != (opened := open_shapes(model, state.shapes.pinned)):
            with resizable_inputs(model, opened):
                log.declined = Engine(model, policy, log).run(self.rules)
        if log.sites == self.earlier.sites:
            return None
        declare_new_shapes(model.ops())
        allowed, cost = state.ceiling.cost, state.ceiling.measure(log.growth)
        try:
            policy.goal.gain(allowed, cost)
        except DeclinedError as objection:
            return next(iter(cost.added_harms(allowed)), Harm(reason=str(objection)))
        return None
