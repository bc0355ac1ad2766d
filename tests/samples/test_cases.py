"""Each small case meets its row in `patterns.tsv`."""

import json
import shlex

import numpy as np

from tests import oracle
from tflite_post.cli import main

FIDELITIES = ["exact", "rounding", "lossy"]
# TFLite 2.1 runs this model, and ignores the activation of an int8 CONV_2D.
KEPT_FOR_A_DEVICE = {"int8_conv_relu"}


def test_case_meets_its_row(case, tmp_path, capsys):
    path, flags, most_ops, fidelity, io_types = case
    out = tmp_path / "out.tflite"
    assert main(["optimize", str(path), "-o", str(out), "--json", *shlex.split(flags)]) == 0
    report, result = json.loads(capsys.readouterr().out), out.read_bytes()

    assert len(oracle.op_names(result)) <= int(most_ops) + (path.stem in KEPT_FOR_A_DEVICE)
    assert FIDELITIES.index(report["fidelity"]) <= FIDELITIES.index(fidelity)
    assert report["check"]["verdict"] in ("identical", "within tolerance")
    if io_types:
        loaded = oracle.interpreter(result)
        sides = loaded.get_input_details(), loaded.get_output_details()
        assert (
            ">".join(",".join(np.dtype(d["dtype"]).name for d in side) for side in sides)
            == io_types
        )
    elif path.parent.name != "larq":  # tests/test_larq.py has their interpreter
        oracle.assert_same_outputs(path.read_bytes(), result, report["fidelity"])
