"""The definitions of ops against the schema, TFLite Micro, LiteRT and TensorFlow's converter."""

import ctypes
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

from tests import oracle
from tests.analysis.examples import isolated, on_litert, valid
from tests.nets import Net
from tflite_post.analysis.inference import infer
from tflite_post.format import read, write
from tflite_post.format.leaves import default_options
from tflite_post.ir import CUSTOM, DType, Op, Tensor
from tflite_post.ops import OPS, Trait, define, kinds
from tflite_post.ops.features import holds
from tflite_post.ops.versions import is_overstated, needed_runtime, required_version
from tflite_post.targets.micro.kernels import runs_on_micro

BUILTINS = {kind: op for kind, op in OPS.items() if not kind.startswith(CUSTOM)}
NEED_SCALES = ("RELU", "MUL", "DIV", "PRELU")
"""Their 8-bit and 16-bit kernels take a missing scale as 0, and may agree on nonsense."""


def agree(ours, theirs):
    if ours.dtype.kind == "f":
        return np.allclose(theirs.ravel(), ours.ravel(), 1e-5, 1e-5, equal_nan=True)
    step = ours.dtype.kind != "b" and ours.itemsize < 4
    return (np.abs(ours.ravel().astype(float) - theirs.ravel()) <= step).all()


def test_micro_conditions_hold_exactly_where_micro_gives_the_answer_of_litert():
    pytest.importorskip("tflite_micro")
    tried = [
        (example, built, answer)
        for example, built, answer in valid()
        if not (example.dtype.startswith("plain") and built.op.kind in NEED_SCALES)
    ]
    jobs = [(built.model, built.feeds, len(answer)) for _, built, answer in tried]
    # A kernel that is given too many axes may write anywhere, so none shares a process.
    results = isolated(oracle.run_micro, jobs, per_process=1)
    alike = {
        id(built)
        for (_, built, answer), result in zip(tried, results, strict=True)
        if result and all(map(agree, answer, result))
    }
    wrong = [
        str(e) for e, built, _ in on_litert() if runs_on_micro(built.op) != (id(built) in alike)
    ]
    assert not wrong


def test_each_op_that_is_said_to_run_on_micro_has_an_example_that_does():
    claimed = {kind for kind, op in OPS.items() if op.micro not in ("", "any")}
    assert claimed == {built.op.kind for _, built, _ in valid() if runs_on_micro(built.op)}


def test_each_op_with_a_shape_rule_has_an_example_that_litert_runs():
    with_rule = {kind for kind, op in BUILTINS.items() if op.shape}
    assert with_rule - {built.op.kind for _, built, _ in valid()} == {"DENSIFY"}


def test_definitions_name_builtin_ops_and_their_tables_of_options():
    for kind, op in BUILTINS.items():
        assert hasattr(schema.BuiltinOperator, kind)
        if table := op.options:
            assert hasattr(schema.BuiltinOptions, table) or hasattr(schema.BuiltinOptions2, table)
            assert default_options(table).fields


def test_conditions_use_only_words_that_can_be_true():
    types = {dtype.label.partition("_")[0] for dtype in DType}
    words = {prefix + name for prefix in ("", "w_", "third_", "out_") for name in types}
    words |= {"", "?", "sparse", "blockwise"}
    ops = [built.op for _, built, _ in on_litert()]
    for kind, facts in OPS.items():
        fields = default_options(facts.options).fields if facts.options else {}
        conditions = " ".join([facts.micro, *re.findall(r":(\S+)@", facts.versions)])
        for word in set(re.split(r"[ +/!]+", conditions)) - {*words, *fields}:
            assert any(holds(word, op) for op in ops), (kind, word)


def test_litert_loads_each_version_that_can_be_required():
    def loads(kind, version):
        net = Net()
        net.graph.add(Op(kind, [net.x], [out := net.x.like((1,))], version=version))
        try:
            oracle.interpreter(net.bytes(out))
        except (RuntimeError, ValueError) as error:
            return "Didn't find op" not in str(error)
        return True

    assert not loads("RELU", 99)
    listed = [
        (kind, int(re.match(r"\d+", entry)[0]))
        for kind, op in OPS.items()
        for entry in op.versions.split()
        if "?" not in entry
    ]
    assert not [pair for pair in listed if not loads(*pair)]


def test_one_entry_gives_an_op_its_shape_versions_and_traits(request):
    request.addfinalizer(lambda: OPS.pop("TWICE"))
    define(
        "TWICE",
        "2:int8@2.5 1@2.1",
        Trait.MOVER,
        data=1,
        shape=lambda op, shapes: (2, *shapes[1]),
        late="rank3@2.9",
        micro="int8",
    )
    x = Tensor(DType.INT8, (3, 4, 5))
    op = Op("TWICE", [Tensor(DType.INT32, ()), x], [x.like()])
    assert infer(op) is None
    assert op.out.shape == (2, 3, 4, 5)
    assert (required_version(op), needed_runtime(op)) == (2, (2, 9, 0))
    assert runs_on_micro(op)
    assert kinds.having(Trait.MOVER) == kinds.MOVERS | {"TWICE"}


def converter_version(library, model):
    """The converter's own last step, which raises each op's version to what it needs."""
    content = ctypes.create_string_buffer(model, len(model))
    ctypes.CDLL(library)["_ZN6tflite15UpdateOpVersionEPh"](content)
    return tflite.Model.GetRootAs(content.raw).OperatorCodes(0).Version()


def test_required_version_is_that_of_the_converter():
    spec = find_spec("tensorflow")
    library = spec and Path(spec.origin).with_name("libtensorflow_cc.so.2")
    if not (library and library.exists()):
        pytest.skip("needs TensorFlow on Linux")
    jobs = []
    for _, built, _ in valid():
        model = read(built.model)
        next(model.ops()).version = 0
        jobs.append((str(library), bytes(write(model))))
    versions = zip(valid(), isolated(converter_version, jobs), strict=True)
    differing = [(built.op, v) for (_, built, _), v in versions if required_version(built.op) != v]
    # It takes the unset `quantized_bias_type` of an int16 layer for float32, and so for set.
    assert {(op.kind, v) for op, v in differing} == {("CONV_2D", 8), ("FULLY_CONNECTED", 11)}
    for op, _ in differing:
        assert holds("int16+w_int8+!quantized_bias_type", op)


@pytest.mark.parametrize(
    ("kind", "dtype", "version", "expected"),
    [
        ("RELU", "FLOAT32", 1, False),
        ("RELU", "FLOAT32", 2, True),
        ("RELU", "INT16", 3, False),
        ("BROADCAST_TO", "FLOAT32", 2, False),
        ("DEPTHWISE_CONV_2D", "INT16", 5, False),
        ("custom:Mine", "FLOAT32", 7, False),
    ],
)
def test_a_version_is_overstated_only_where_we_can_tell(kind, dtype, version, expected):
    x = Tensor(DType[dtype], (2,))
    assert is_overstated(Op(kind, [x], [x.like()], version=version)) == expected
