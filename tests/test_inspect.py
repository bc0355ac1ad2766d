"""What `inspect` says of a model, and that its advice holds when it is followed."""

import json
import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests import oracle
from tests.format.objects import CODE, Draft
from tests.nets import Net
from tests.random_graphs import random_case
from tflite_post.cli import main


def mixed_model():
    """int8 CONV_2D, two float ops, and int8 again."""
    net = Net()
    y = net.dequantize(net.conv(net.quantize(net.x)))
    return net.bytes(net.quantize(net.sin(net.sign(y))), signature=True)


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *flags):
        (path := tmp_path / "model.tflite").write_bytes(content)
        assert main(["inspect", str(path), *flags]) == 0
        return capsys.readouterr().out

    return run


def test_json_has_each_fact(run):
    content = mixed_model()
    facts = json.loads(run(content, "--json", "--runtime", "2.8"))

    (source,), (result,) = facts["inputs"], facts["outputs"]
    assert (source["type"], source["shape"], source["keys"]) == ("float32", [1, 6, 6, 4], ["in0"])
    assert (result["type"], result["scale"]) == ("int8", pytest.approx(0.05))
    assert facts["signatures"] == ["serving_default"]
    assert {"op": "CONV_2D", "version": 3, "count": 1} in facts["op_versions"]
    assert facts["oldest_runtime"] == "2.11.0"
    assert sum(facts["bytes_by_part"].values()) == facts["bytes"] == len(content)
    assert facts["bytes_by_part"]["int8 constants"] == 4 * 3 * 3 * 4
    assert facts["multiply_accumulates"] == (4 * 4 * 4) * (3 * 3 * 4)
    assert facts["peak_activation_bytes"] == 6 * 6 * 4 * (4 + 1)
    assert facts["float_islands"] == [["SIGN 'sign3'", "SIN 'sin4'"]]
    assert facts["rejected"] == {
        "TFLite Micro": {"float32 SIGN: TFLite Micro has no kernel for it": 1},
        "runtime 2.8.0": {"float32 SIGN: it needs runtime 2.11.0": 1},
    }


def test_weights_in_other_files_are_a_reason_to_reject():
    draft = Draft()
    draft.output(CODE.SIN, [draft.input()])
    draft.model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    draft.model.externalBuffers = [schema.ExternalBufferT(2**31 + 5, 0, 0, 16, "raw")]
    inspection = tflite_post.inspect(draft.pack())
    assert inspection.rejected["TFLite Micro"] == {"weights in other files: it cannot load them": 1}
    assert not any("--target micro" in line for line in inspection.advice)


def test_text_has_each_fact(run):
    text = " ".join(run(mixed_model()).split())
    facts = ["oldest runtime 2.11.0", "CONV_2D v3 1", "2,304", "2 ops from SIGN", "zero point 0"]
    assert [fact for fact in facts if fact not in text] == []


def test_each_listed_tensor_is_a_place_to_cut(run):
    content = mixed_model()
    assert "Tensors" not in run(content)
    assert "dequantize2" in run(content, "--tensors")
    tensors = json.loads(run(content, "--tensors", "--json"))["tensors"]
    assert [tensor["op"] for tensor in tensors] == [None, *oracle.op_names(content)]
    for tensor in tensors[1:]:
        cut = tflite_post.optimize(content, outputs=[tensor["name"]], no_validate=True)
        assert oracle.interpreter(cut).get_output_details()[0]["shape"].tolist() == tensor["shape"]


def test_float_ops_that_only_integers_join_are_separate_islands():
    net = Net("int8")
    y = net.quantize(net.sin(net.dequantize(net.x)))
    islands = tflite_post.inspect(net.bytes(net.cos(net.dequantize(y)))).float_islands
    assert [len(island) for island in islands] == [1, 1]


def test_names_cannot_steer_the_terminal(run):
    net = Net()
    net.x.name = "in\x1b[2J\r"
    assert run(net.bytes(net.sin(net.x)), "--tensors").replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("dtype", "shape", "build", "flags"),
    [
        ("float32", (1, 4), lambda n, x: n.sin(x), ""),
        ("float32", (-1, 4), lambda n, x: n.sin(x), "--batch"),
        ("float32", (1, -1), lambda n, x: n.sin(x), "--input-shape"),
        ("float32", (1, 4), lambda n, x: n.dequantize(n.fc(n.quantize(x))), "--strip-io"),
        ("int8", (1, 4), lambda n, x: n.quantize(n.sin(n.dequantize(x))), ""),
        ("float32", (3, 4), lambda n, x: n.fc(n.transpose(x, [1, 0])), "--drop-input-transpose"),
        ("float32", (3, 4), lambda n, x: n.transpose(n.fc(x), [1, 0]), "--drop-output-transpose"),
        ("float32", (4, 4), lambda n, x: n.fc(n.add(x, n.transpose(x, [1, 0]))), ""),
        ("float32", (1, 4), lambda n, x: n.relu_0_to_1(x), "--target"),
        ("float32", (1, 4), lambda n, x: n.fc(x, weights="int8"), "--target --lossy"),
    ],
)
def test_advice_names_only_the_options_that_would_work(dtype, shape, build, flags):
    net = Net(dtype, shape)
    advice = " ".join(tflite_post.inspect(net.bytes(build(net, net.x))).advice)
    assert set(re.findall(r"--[a-z-]+", advice)) - {"--strip-names"} == set(flags.split())


def test_the_promised_ops_do_go():
    seen = set()
    for content, _ in map(random_case, range(80)):
        advice = "\n".join(tflite_post.inspect(content).advice)
        for flags, count in re.findall(r"(.+) removes (\d+) op", advice):
            target = "litert" if "litert" in flags else "portable"
            options = {"target": target, "lossy": "--lossy" in flags, "no_validate": True}
            left = oracle.op_names(tflite_post.optimize(content, **options))
            assert len(oracle.op_names(content)) - len(left) == int(count)
            seen.add(flags)
    assert len(seen) == 3


def test_advice_names_the_way_to_an_old_runtime(run):
    net = Net()
    content = net.bytes(net.broadcast_to(net.x, np.int32([2, 6, 6, 4])))
    assert "--runtime 2.3 makes every op fit" in run(content, "--runtime", "2.3")
    assert "--runtime" not in run(content, "--runtime", "2.12")
