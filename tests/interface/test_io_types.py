import itertools
import re

import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.nets import Net, encoding
from tflite_post import RequestError
from tflite_post.format import read, write
from tflite_post.ir import Declared, DType

TYPES = ["float32", "int8", "uint8", "int16"]
GRIDS = {"int8": (0.05, 3), "uint8": (0.05, 131), "int16": (0.0004, 0)}


def real(stored, port):
    if port["scale"] is None:
        return stored
    return (stored.astype(np.float64) - port["zero_point"]) * port["scale"]


def stored(values, port):
    if port["scale"] is not None:
        limits = np.iinfo(port["type"])
        values = np.round(values / port["scale"]) + port["zero_point"]
        values = np.clip(values, limits.min, limits.max)
    return values.astype(port["type"])


def interface(model):
    loaded = oracle.interpreter(model)
    ends = [*loaded.get_input_details(), *loaded.get_output_details()]
    return [(d["name"], list(d["shape_signature"])) for d in ends], loaded.get_signature_list()


def retyped(original, **options):
    """Fed by the scales in its report, the result gives what the original gives."""
    result = tflite_post.optimize(original, only="remove_dead_ops", **options)
    report = result.report.to_dict()
    assert report["check"]["verdict"] in ("identical", "within tolerance"), result.report
    assert interface(result) == interface(original)

    old, new = report["before"], report["after"]
    fed_old, fed_new = oracle.random_inputs(original), []
    for position, (was, now) in enumerate(zip(old["inputs"], new["inputs"], strict=True)):
        for port in (now, was):  # to values that both can hold
            fed_old[position] = stored(real(stored(real(fed_old[position], was), port), port), was)
        fed_new.append(stored(real(fed_old[position], was), now))
    expected, found = oracle.run(original, fed_old), oracle.run(result, fed_new)
    outputs = [{port["name"]: port for port in side["outputs"]} for side in (old, new)]
    names = [details["name"] for details in oracle.interpreter(original).get_output_details()]
    for a, b, name in zip(expected, found, names, strict=True):
        was, now = (side[name] for side in outputs)
        assert b.dtype == now["type"]
        narrows = any(f"output '{now['name']}' is int16" in note for note in report["notes"])
        atol = now["scale"] if narrows else 1e-5
        np.testing.assert_allclose(real(b, now), real(a, was), 0, atol)

    return result


def outline(result):
    """Such as `int8 > CONV_2D DQ > float32`."""
    after = result.report.to_dict()["after"]
    inputs, outputs = (" ".join(p["type"] for p in after[side]) for side in ("inputs", "outputs"))
    ops = " ".join(oracle.op_names(result)).replace("DEQUANTIZE", "DQ").replace("QUANTIZE", "Q")
    return f"{inputs} > {ops} > {outputs}"


def convert(net, x, dtype):
    if x.dtype.label == dtype:
        return x
    if dtype == "float32":
        return net.dequantize(x)
    if {x.dtype.label, dtype} == {"int16", "uint8"}:
        x = convert(net, x, "int8")
    return net.quantize(x, dtype, *GRIDS[dtype])


def wrapped(edge, core, shape=(1, 6, 6, 4)):
    net = Net(edge, shape, GRIDS.get(edge))
    y = net.pool(convert(net, net.x, core))
    return net.bytes(convert(net, y, edge), signature=True)


@pytest.mark.parametrize(("core", "old", "new"), list(itertools.product(GRIDS, TYPES, TYPES)))
def test_any_type_becomes_any_other(core, old, new):
    result = retyped(wrapped(old, core), input_type=new, output_type=new)
    assert re.fullmatch(f"{new} > .* > {new}", outline(result))


@pytest.mark.parametrize(("core", "edge"), list(itertools.product(["int8", "uint8"], TYPES)))
def test_stripping_undoes_a_change_of_type(core, edge):
    original = wrapped(core, core)
    changed = bytes(tflite_post.optimize(original, input_type=edge, output_type=edge))
    result = retyped(changed, strip_io=True)
    assert outline(result) == f"{core} > MAX_POOL_2D > {core}"
    assert result.report.after.ports["input"][0].quantization.endswith(f" {GRIDS[core][1]}")


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_a_dynamic_batch_stays(dtype):
    retyped(wrapped("float32", "int16", (-1, 6, 6, 4)), input_type=dtype, output_type=dtype)


def core_of(net):
    return net.pool(net.quantize(net.x))


def plain(net):
    return [net.dequantize(core_of(net))]


def equal_readers(net):
    return [net.dequantize(net.add(core_of(net), core_of(net)))]


def unequal_readers(net):
    return [net.dequantize(net.add(core_of(net), net.pool(net.quantize(net.x, scale=0.1))))]


def float_reader(net):
    return [*plain(net), net.abs(net.x)]


def unused_input(net):
    net.input()
    return plain(net)


def returned_input(net):
    return [*plain(net), net.x]


def returned_core(net):
    x = net.quantize(net.x)
    return [net.dequantize(net.pool(x)), x]


def output_read_inside(net):
    (y,) = plain(net)
    return [y, net.abs(y)]


def output_twice(net):
    return plain(net) * 2


def twin_outputs(net):
    y = core_of(net)
    return [net.dequantize(y), net.dequantize(y)]


def output_and_its_core(net):
    y = core_of(net)
    return [net.dequantize(y), y]


def shared_shim(net):
    y = net.quantize(net.quantize(core_of(net), scale=0.07), "uint8", 0.07, 128)
    return [net.dequantize(y), y]


def round_trip(net):
    return [net.dequantize(net.quantize(net.x))]


def requantizes(net):
    x = net.quantize(net.quantize(net.x), scale=0.07, zero_point=5)
    return [net.dequantize(net.quantize(net.pool(x), scale=0.03))]


def wider_inside(net):
    x = net.quantize(net.quantize(net.x), "int16", 0.0003)
    return [net.dequantize(net.quantize(net.pool(x), scale=0.03))]


def constant_output(net):
    return [*plain(net), net.constant([1.0, -2.0], encoding("int8", 1))]


def integer_output(net):
    y = core_of(net)
    return [net.dequantize(y), net.op("ARG_MAX", y, 3, output_type=2, like=DType.INT32)]


STRIPPED = {
    plain: "int8 > MAX_POOL_2D > int8",
    equal_readers: "int8 > MAX_POOL_2D MAX_POOL_2D ADD > int8",
    unequal_readers: "float32 > Q MAX_POOL_2D Q MAX_POOL_2D ADD > int8",
    float_reader: "float32 > Q MAX_POOL_2D ABS > int8 float32",
    unused_input: "int8 float32 > MAX_POOL_2D > int8",
    returned_input: "float32 > Q MAX_POOL_2D > int8 float32",
    returned_core: "int8 > Q MAX_POOL_2D > int8 int8",
    output_read_inside: "int8 > MAX_POOL_2D DQ ABS > int8 float32",
    output_twice: "int8 > MAX_POOL_2D > int8",
    twin_outputs: "int8 > MAX_POOL_2D Q > int8 int8",
    output_and_its_core: "int8 > MAX_POOL_2D Q > int8 int8",
    shared_shim: "int8 > MAX_POOL_2D Q Q > int8 int8",
    round_trip: "int8 > Q > int8",
    requantizes: "int8 > Q MAX_POOL_2D Q > int8",
    wider_inside: "int8 > Q MAX_POOL_2D Q > int8",
    constant_output: "int8 > MAX_POOL_2D > int8 int8",
    integer_output: "int8 > MAX_POOL_2D ARG_MAX > int8 int32",
}


def built(build):
    net = Net()
    return net.bytes(*build(net), signature=True)


@pytest.mark.parametrize("build", STRIPPED)
def test_strips_what_can_go_and_then_has_nothing_to_strip(build):
    result = retyped(built(build), strip_io=True)
    assert outline(result) == STRIPPED[build]
    again = tflite_post.optimize(bytes(result), strip_io=True, only="remove_dead_ops")
    assert again.report.notes[0].startswith("There is nothing to strip")
    assert outline(again) == outline(result)


@pytest.mark.parametrize("dtype", TYPES[1:])
@pytest.mark.parametrize("build", STRIPPED)
def test_every_form_of_boundary_takes_a_type_and_goes_back(build, dtype):
    there = retyped(built(build), input_type=dtype, output_type=dtype)
    assert there.report.after.ports["output"][0].type == dtype
    back = retyped(bytes(there), input_type="float32", output_type="float32")
    assert back.report.after.ports["output"][0].type == "float32"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("build", ["int16", plain, round_trip, twin_outputs, wider_inside])
def test_what_ran_on_micro_still_does(build, dtype):
    original = wrapped("float32", build) if build in TYPES else built(build)
    result = tflite_post.optimize(original, input_type=dtype, output_type=dtype)
    (port,) = result.report.to_dict()["after"]["inputs"]
    inputs = [stored(np.linspace(-4, 4, 144).reshape(port["shape"]), port)]
    expected = oracle.run(result, inputs)
    for a, b in zip(expected, oracle.run_micro(result, inputs, len(expected)), strict=True):
        np.testing.assert_allclose(b.astype(float), a, 0, 1e-3 if dtype == "float32" else 1)


def test_a_requantize_at_the_edge_takes_the_other_8_bit_type_itself():
    unsigned = retyped(built(requantizes), input_type="uint8", output_type="uint8")
    assert outline(unsigned) == "uint8 > Q MAX_POOL_2D Q > uint8"
    assert outline(retyped(bytes(unsigned), strip_io=True)) == "int8 > Q MAX_POOL_2D Q > int8"


@pytest.mark.parametrize(("is_returned", "ops"), [(False, "ABS"), (True, "Q DQ")])
def test_a_float_input_needs_no_dequantize(is_returned, ops):
    net = Net("int8")
    x = net.dequantize(net.x)
    result = retyped(net.bytes(x if is_returned else net.abs(x)), input_type="float32")
    assert outline(result) == f"float32 > {ops} > float32"


def test_strips_behind_an_op_of_unknown_shape():
    net = Net()
    y = net.op("REVERSE_V2", net.quantize(net.x), [1], like=encoding("int8", 0.05))
    y = net.op("RESHAPE", y, net.op("UNIQUE", [12, 6, 2], outputs=2, idx_out_type=2)[0], like=y)
    assert y.shape is None
    result = tflite_post.optimize(net.bytes(net.dequantize(y)), strip_io=True)
    assert outline(result).endswith("RESHAPE > int8")


@pytest.mark.parametrize("options", [{"strip_io": True}, {"output_type": "uint8"}])
@pytest.mark.parametrize("stale", [(1, 2, 2, 4), ()])
@pytest.mark.parametrize("where", ["edge", "core"])
def test_a_new_type_spreads_no_stale_shape(where, stale, options):
    net = Net()
    core = net.conv(net.quantize(net.x))
    model = net.model(edge := net.dequantize(core))
    (edge if where == "edge" else core).declared = Declared(stale)
    result = tflite_post.optimize(bytes(write(model)), **options)
    graph = read(bytes(result)).graphs[0]
    (conv,) = (op for op in graph.ops if op.kind == "CONV_2D")
    assert graph.outputs[0].stored_shape == (1, 4, 4, 4)
    assert conv.out.stored_shape == (1, 4, 4, 4) or where == "core"


def two_signatures():
    first, second = (Net(shape=(1, size, size, 4)) for size in (6, 4))
    second.x.name = "small"
    model, other = (net.model(*plain(net), signature=True) for net in (first, second))
    other.signatures[0].key = "second"
    model.graphs += other.graphs
    model.signatures += other.signatures
    return bytes(write(model))


@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({"strip_io": True}, "int8 int8 int8 int8"),
        ({"input_type": "in0=uint8"}, "uint8 float32 uint8 float32"),
        ({"input_type": "small=int16"}, "float32 float32 int16 float32"),
        ({"input_type": ["uint8", "small=int8"]}, "uint8 float32 int8 float32"),
        ({"strip_io": True, "output_type": {"out0": "float32"}}, "int8 float32 int8 float32"),
    ],
)
def test_names_and_keys_choose_among_signatures(options, types):
    original = two_signatures()
    result = tflite_post.optimize(original, **options)
    assert interface(result) == interface(original)
    loaded, found = oracle.interpreter(result), []
    for runner in map(loaded.get_signature_runner, ("serving_default", "second")):
        details = runner.get_input_details()["in0"]
        x = np.zeros(details["shape"], details["dtype"])
        found += [x.dtype.name, runner(in0=x)["out0"].dtype.name]
    assert " ".join(found) == types


@pytest.mark.parametrize(
    ("build", "side", "key", "reason"),
    [
        (unequal_readers, "input", "in0", "it is quantized in more than one way"),
        (float_reader, "input", "in0", "ABS reads it as float"),
        (float_reader, "output", "out1", "ABS gives it as float"),
        (unused_input, "input", "in1", "nothing reads it"),
        (returned_input, "input", "in0", "it is both an input and an output"),
        (constant_output, "output", "out1", "it is a constant"),
        (integer_output, "output", "out1", "only float32 and quantized int8, uint8 and int16"),
    ],
)
def test_a_named_request_fails_where_a_blanket_one_says_why(build, side, key, reason):
    with pytest.raises(RequestError, match=f"the {side} '.*' cannot become uint8: {reason}"):
        tflite_post.optimize(built(build), **{f"{side}_type": f"{key}=uint8"})
    result = tflite_post.optimize(built(build), input_type="uint8", output_type="uint8")
    assert re.search(f"The {side} '.*' stays .*: {reason}", str(result.report))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_type": "int8"}, "no input can become int8. The input 'input0' stays float32: ABS"),
        ({"strip_io": True, "output_type": "int8"}, r"no output can become int8\. The output"),
        ({"input_type": ["int8", "in0=float32"]}, "no input left"),
        ({"input_type": "inptu0=int8"}, "no input 'inptu0'. Nearest: 'input0'"),
        ({"input_type": ["in0=int8", "input0=float32"]}, "two types"),
    ],
)
def test_refuses_what_cannot_be_met(options, message):
    with pytest.raises(RequestError, match=message):
        tflite_post.optimize(built(lambda net: [net.abs(net.x)]), **options)


@pytest.mark.parametrize(
    ("model", "options", "notes"),
    [
        (built(lambda net: [net.abs(net.x)]), {}, ["the model computes in no quantized type"]),
        (wrapped("int8", "int8"), {}, ["no conversion at the edge can go"]),
        (built(plain), {"input_type": "uint8", "output_type": "uint8"}, []),
        (wrapped("float32", "int16"), {"input_type": "int8"}, ["int8 is 256 times as coarse"]),
    ],
    ids=["float", "stripped", "overridden", "narrowed"],
)
def test_notes_say_what_stripping_did_not_do(model, options, notes):
    found = tflite_post.optimize(model, strip_io=True, **options).report.notes
    assert all(part in note for part, note in zip(notes, found, strict=True))


def test_a_tie_in_narrowing_a_float_output_raises_no_alarm():
    net = Net("int16", (1, 4096), (1 / 32768, 0))
    result = retyped(net.bytes(net.dequantize(net.logistic(net.x, like=net.x))), output_type="int8")
    assert outline(result) == "int16 > LOGISTIC Q > int8"
