"""Does B compute what A does?"""

from tflite_post.validate.inputs.samples import Data, load_samples
from tflite_post.validate.job import CHECKER, Job, check
from tflite_post.validate.pairing.pair import Lineage
from tflite_post.validate.verdict import Check, Gap, Limits, Suspect, Verdict

__all__ = [
    "CHECKER",
    "Check",
    "Data",
    "Gap",
    "Job",
    "Limits",
    "Lineage",
    "Suspect",
    "Verdict",
    "check",
    "load_samples",
]
