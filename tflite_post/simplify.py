"""Runs the rules, and leaves out those of their rewrites that harm the model as a whole."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from tflite_post.analysis.inference import declare_new_shapes
from tflite_post.analysis.resizing import open_shapes, resizable_inputs
from tflite_post.ceiling import Ceiling
from tflite_post.ir import Model, Tensor
from tflite_post.ir.snapshot import Snapshot
from tflite_post.rewrite.driver import Log, Policy, Site, rewrite
from tflite_post.rewrite.rule import Rule

_VETOES_PER_RULE = 3  # after so many, the rule is left out everywhere


class Simplifier:
    def __init__(
        self,
        model: Model,
        rules: Sequence[Rule],
        policy: Policy,
        pinned: Collection[Tensor],
        ceiling: Ceiling,
        log: Log,
    ) -> None:
        self.model, self.rules, self.pinned, self.ceiling = model, rules, pinned, ceiling
        self.vetoes = dict(policy.vetoes)
        self.policy = policy._replace(vetoes=self.vetoes)
        self.start, self.earlier = Snapshot(model), log
        self.log = log.copy()

    def run(self) -> Log:
        """Returns the log that it was given, with what it did."""
        if self._attempt() is None:
            return self.log
        self.start.restore()
        self.ceiling.admit()
        while harm := self._attempt():
            devices = self.policy.target.devices
            exposed = [d for d in devices if harm in d.exposures and d not in self.policy.shielded]
            if exposed:
                self.policy = self.policy._replace(shielded=(*self.policy.shielded, *exposed))
                continue
            culprit, harm = self._bisect(harm)
            vetoed = sum(site.rule == culprit.rule for site in self.vetoes)
            self.vetoes[culprit if vetoed < _VETOES_PER_RULE else Site(culprit.rule)] = harm
        return self.log

    def _bisect(self, harm: str) -> tuple[Site, str]:
        """A rewrite before which the model is well, and after which it is not."""
        sites = self.log.sites[len(self.earlier.sites) :]
        good, bad = 0, len(sites)
        while bad - good > 1:
            middle = (good + bad) // 2
            if found := self._attempt(middle):
                bad, harm = middle, found
            else:
                good = middle
        return sites[good], harm

    def _attempt(self, max_rewrites: float = math.inf) -> str | None:
        """Rewrite the model as it was given. Returns the harm done."""
        if self.log.sites != self.earlier.sites:
            self.start.restore()
        self.log = self.earlier.copy()
        policy, opened = self.policy._replace(max_rewrites=len(self.log.sites) + max_rewrites), None
        while opened != (
            opened := open_shapes(self.model, self.pinned)
        ):  # a rewrite can fix a size
            with resizable_inputs(self.model, opened):
                rewrite(self.model, self.rules, policy, self.log)
        if self.log.sites == self.earlier.sites:
            return None
        declare_new_shapes(self.model.ops())
        return self.ceiling.breach(self.log.growth)
