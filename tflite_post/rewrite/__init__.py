"""What a rule is, the means to write one, and the one engine that applies them."""

from tflite_post.rewrite.build import constant_value, emit, redo, reshape
from tflite_post.rewrite.guards import DeclinedError, known, require, require_unshared
from tflite_post.rewrite.rule import Fidelity, Proposal, Refusal, Rule, graph_pass, rule
from tflite_post.rewrite.trail import Trail, trails
from tflite_post.rewrite.view import View

__all__ = [
    "DeclinedError",
    "Fidelity",
    "Proposal",
    "Refusal",
    "Rule",
    "Trail",
    "View",
    "constant_value",
    "emit",
    "graph_pass",
    "known",
    "redo",
    "require",
    "require_unshared",
    "reshape",
    "rule",
    "trails",
]
