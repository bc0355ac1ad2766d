import numpy as np
import pytest

from tests import oracle
from tests.format.objects import CODE, TYPE, Draft, schema
from tests.interface.interfaces import edited, ends, keys, notes, refusal, with_signatures
from tests.nets import Net
from tflite_post import optimize
from tflite_post.format import write
from tflite_post.ir import Signature


def forked(dtype="float32", batch=1, **names):
    """Both halves of a SPLIT, one of them by way of an ABS, meet the second input."""
    net = Net(dtype, (batch, 4))
    other = net.input(dtype, (batch, 2))
    left, right = net.split(1, net.x, outputs=2, num_splits=2)
    magnitude = net.abs(left)
    total = net.add(magnitude, right)
    tensors = {"left": left, "right": right, "abs": magnitude, "sum": total}
    tensors["y"] = net.mul(total, other)
    for name, tensor in tensors.items():
        tensor.name = names.get(name, name)
    return net.bytes(tensors["y"], signature=True)


X, OTHER, INNER = np.float32([[-1, 2, 3, 4]]), np.float32([[2, 3]]), np.float32([[-5, 7]])


@pytest.mark.parametrize(
    ("options", "given", "expected", "ops"),
    [
        ({"outputs": "right,abs"}, [X], [[3, 4], [1, 2]], "SPLIT ABS"),
        ({"inputs": "in1,input0"}, [OTHER, X], [[8, 18]], "SPLIT ABS ADD MUL"),
        ({"inputs": "sum,in1"}, [INNER, OTHER], [[-10, 21]], "MUL"),
        ({"inputs": "left,in0", "outputs": "sum"}, [INNER, X], [[8, 11]], "SPLIT ABS ADD"),
        ({"inputs": "left", "outputs": "abs"}, [INNER], [[5, 7]], "ABS"),
        ({"outputs": "out0,in1"}, [X, OTHER], [[8, 18], [2, 3]], "SPLIT ABS ADD MUL"),
    ],
)
def test_a_cut_keeps_just_what_lies_between(options, given, expected, ops):
    result = edited(forked(), **options)
    assert " ".join(oracle.op_names(result)) == ops
    assert [value[0].tolist() for value in oracle.run(result, given)] == expected
    assert [sorted(side.values()) for side in keys(result)] == list(map(sorted, ends(result)))


@pytest.mark.parametrize(
    ("names", "options", "reason"),
    [
        ({}, {"outputs": "rihgt"}, "no tensor 'rihgt'. Nearest: 'right'"),
        ({}, {"outputs": "#77"}, "Nearest: '#"),
        ({}, {"outputs": "split0:2"}, "is a constant"),
        ({}, {"inputs": "abs,in1"}, "also need the input 'input0'. Add it"),
        ({}, {"inputs": "in0,input0,in1"}, "--inputs names 'input0' twice"),
        ({}, {"outputs": "abs,abs"}, "--outputs names 'abs' twice"),
        ({"abs": "sum"}, {"outputs": "sum"}, "Name one by its number: #"),
        ({}, {"signature": "serving"}, "Nearest: 'serving_default'"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(names, options, reason):
    assert reason in refusal(forked(**names), **options)


def number_of(name):
    details = oracle.interpreter(forked()).get_tensor_details()
    return next(tensor["index"] for tensor in details if tensor["name"] == name)


def test_an_unnamed_tensor_goes_by_its_number():
    number = number_of("abs")
    assert ends(edited(forked(abs=""), outputs=f"#{number}"))[1] == [f"tensor_{number}"]


def test_a_part_of_a_joined_name_is_enough():
    assert ends(edited(forked(abs="a;b"), outputs="b"))[1] == ["a;b"]


@pytest.mark.parametrize("names", [{"abs": "out0"}, {"abs": "same", "sum": "same"}])
def test_every_output_gets_a_key_of_its_own(names):
    result = edited(forked(**names), outputs=[f"#{number_of(n)}" for n in ("y", "abs", "sum")])
    assert len(keys(result)[1]) == 3
    assert keys(result)[1]["out0"] == "y"


def test_an_input_that_nothing_needs_is_pointed_out():
    assert "No output depends on 'abs'" in notes(edited(forked(), inputs="abs,sum,in1"))


def test_a_cut_goes_with_the_other_edits():
    net = Net(shape=(-1, 6, 6, 4))
    first = net.conv(net.quantize(net.x))
    second = net.conv(first)
    result = edited(
        net.bytes(net.dequantize(net.abs(second)), signature=True),
        inputs=first.name,
        outputs=second.name,
        input_shape="2,8,8,4",
        strip_io=True,
        output_type=f"{second.name}=uint8",
        rename={first.name: "a", second.name: "b"},
        data={"in0": net.normal(4, 8, 8, 4)},
    )
    assert keys(result) == ({"a": "a"}, {"b": "b"})
    assert ends(result, "shape_signature") == ([[2, 6, 6, 4]], [[2, 4, 4, 4]])
    assert ends(result, "dtype") == ([np.int8], [np.uint8])


def test_a_computed_size_that_becomes_an_input_is_no_longer_known():
    net = Net(shape=(2, 3))
    size = net.shape(net.x, like=net.input("int32", ()).dtype, out_type=TYPE.INT32)
    result = edited(net.bytes(net.neg(size)), inputs=size.name)
    assert oracle.run(result, [np.int32([7, 8])])[0].tolist() == [-7, -8]


def two_signatures():
    first, second = Net(), Net()
    return with_signatures(
        one=(first, first.tanh(first.abs(first.x))), two=(second, second.sin(second.neg(second.x)))
    )


def test_a_cut_applies_to_the_signature_that_has_the_name():
    result = edited(two_signatures(), outputs="neg0")
    assert (keys(result, "one")[1], keys(result, "two")[1]) == ({"y": "tanh1"}, {"neg0": "neg0"})
    assert "--signature picks one" in refusal(two_signatures(), outputs="neg0,abs0")


def test_one_signature_is_kept_alone():
    result = edited(two_signatures(), signature="two", batch=2)
    assert list(oracle.interpreter(result).get_signature_list()) == ["two"]
    assert oracle.op_names(result) == ["NEG", "SIN"]


def accumulator(in_loop):
    """Returns a variable and `-x`, and then adds `x` to the variable, perhaps in a WHILE."""
    draft = Draft()

    def handle():
        options = schema.VarHandleOptionsT("", "total")
        return draft.op(CODE.VAR_HANDLE, [], options, [draft.tensor((), TYPE.RESOURCE)])

    def add(x):
        total = draft.op(CODE.ADD, [draft.op(CODE.READ_VARIABLE, [handle()]), x])
        draft.op(CODE.ASSIGN_VARIABLE, [handle(), total], outputs=[])

    def flag(value):
        return draft.tensor((), TYPE.BOOL, data=bytes([value]))

    x = draft.input()
    draft.op(CODE.CALL_ONCE, [], schema.CallOnceOptionsT(1), [])
    draft.output(CODE.NEG, [x], outputs=[draft.tensor(name="negated")])
    seen = draft.op(CODE.READ_VARIABLE, [handle()])
    draft.output(CODE.ABS, [seen], outputs=[draft.tensor(name="seen")])
    if in_loop:
        results = [draft.tensor((), TYPE.BOOL), draft.tensor()]
        draft.op(CODE.WHILE, [flag(True), x], schema.WhileOptionsT(2, 3), results)
    else:
        add(x)
    draft.new_graph("start")
    zeros = draft.tensor(data=np.zeros(4, np.float32))
    draft.op(CODE.ASSIGN_VARIABLE, [handle(), zeros], outputs=[])
    if in_loop:
        draft.new_graph("condition")
        draft.graph.outputs = [draft.input((), TYPE.BOOL)]
        draft.input()
        draft.new_graph("body")
        draft.output(
            CODE.LOGICAL_NOT, [draft.input((), TYPE.BOOL)], None, [draft.tensor((), TYPE.BOOL)]
        )
        draft.graph.outputs.append(draft.input())
        add(draft.graph.outputs[-1])
    return draft.pack()


@pytest.mark.parametrize("in_loop", [False, True])
def test_state_that_is_still_read_is_still_updated(in_loop):
    loaded = oracle.interpreter(edited(accumulator(in_loop), outputs="seen"))
    loaded.allocate_tensors()
    for _ in range(3):
        loaded.set_tensor(loaded.get_input_details()[0]["index"], X)
        loaded.invoke()
    assert loaded.get_tensor(loaded.get_output_details()[0]["index"]).tolist() == [[2, 4, 6, 8]]


@pytest.mark.parametrize("in_loop", [False, True])
def test_state_that_nothing_reads_goes_with_its_graphs(in_loop):
    result = edited(accumulator(in_loop), outputs="negated")
    assert oracle.op_names(result) == ["NEG"]
    assert len(schema.ModelT.InitFromPackedBuf(bytes(result)).subgraphs) == 1


def test_an_output_key_does_not_cut_the_signature_whose_input_it_is():
    encoder, decoder = Net(), Net()
    model = encoder.model(encoder.abs(encoder.x), signature=True)
    model.graphs += decoder.model(y := decoder.neg(decoder.x)).graphs
    model.signatures.append(Signature("decode", decoder.graph, {"out0": decoder.x}, {"y": y}))
    result = edited(bytes(write(model)), outputs="out0")
    assert keys(result, "decode") == ({"out0": "input0"}, {"y": y.name})


def test_unpacked_weights_are_no_place_to_cut():
    net = Net()
    original = net.bytes(net.conv(net.x, weights="float16"))
    assert "'dequantize0' is a constant" in refusal(original, outputs="dequantize0")


def test_a_cut_that_also_narrows_its_input_passes_the_check():
    net = Net("int16")
    inner = net.conv(net.x)
    inner.name = "inner"
    result = optimize(net.bytes(net.conv(inner)), inputs="inner", input_type="int8")
    assert oracle.op_names(result) == ["QUANTIZE", "CONV_2D"]
    assert result.report.check.verdict == "within tolerance"
