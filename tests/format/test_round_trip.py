import itertools
import os
import subprocess
import sys

import flatbuffers
import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests import oracle
from tests.format import objects
from tests.format.objects import CODE, TYPE, Draft, meaning, members, rewrite, unpack
from tflite_post.format import read

OPTION_TABLES = [*members(schema.BuiltinOptions), *members(schema.BuiltinOptions2)]


def assert_kept(content):
    written = rewrite(content)
    assert meaning(written) == meaning(content)
    assert objects.is_verified(written)
    return written


def test_every_rare_thing_is_kept():
    assert_kept(objects.rich().pack())


def test_the_verifier_notices_a_misaligned_table():
    content = objects.simple().pack()
    root = int.from_bytes(content[:4], "little")
    assert not objects.is_verified((root + 1).to_bytes(4, "little") + b"TFL3\0" + content[8:])


def unusual(table):
    """Options whose fields all differ from their defaults, and where they can from each other."""
    options = getattr(schema, f"{table}T")()
    for number, (name, default) in enumerate(vars(options).items(), 2):
        if hasattr(schema, f"{table}Start{name[0].upper()}{name[1:]}Vector"):
            value = [1, 0, 1] if name == "windowReversal" else [number, 1, 0]
        elif default is None:
            value = b"\xff" * number
        else:
            value = not default if isinstance(default, bool) else default + number
        setattr(options, name, value)
    return options


@pytest.mark.parametrize("table", OPTION_TABLES)
def test_options_are_kept(table):
    draft = Draft()
    x = draft.input()
    for options in (unusual(table), getattr(schema, f"{table}T")(), unusual(table)):
        draft.output("op", [x], options)
    for _ in range(9):  # for the fields that name a subgraph
        draft.new_graph("called")
        draft.input()
    assert_kept(draft.pack())


def test_options_are_told_apart_whatever_size_their_vtable_states():
    """Runtimes never read that size, and some builders share a vtable without regard to it."""
    draft = Draft()
    for alpha in (0.25, 0.5):
        draft.output(CODE.LEAKY_RELU, [draft.input()], schema.LeakyReluOptionsT(alpha))
    content = bytearray(draft.pack())
    for index in range(2):
        at = schema.Model.GetRootAs(content).Subgraphs(0).Operators(index).BuiltinOptions().Pos
        vtable = at - int.from_bytes(content[at : at + 4], "little", signed=True)
        content[vtable + 2] = 4
    for op in unpack(rewrite(content)).subgraphs[0].operators:
        assert op.builtinOptions.alpha == 0.25 * (1 + op.inputs[0] // 2)


def test_every_tensor_type_and_op_code_is_kept():
    draft = Draft()
    inputs = [draft.tensor((2,), dtype, bytes(32)) for dtype in members(TYPE).values()]
    for code in set(members(CODE).values()) - {CODE.CUSTOM}:
        draft.output(code, inputs)
    assert_kept(draft.pack())


@pytest.mark.parametrize(
    ("old", "new", "name"), [(CODE.RELU, 0, "RELU"), (0, CODE.RELU, "RELU"), (0, 150, "GELU")]
)
def test_either_opcode_field_is_read_and_both_are_written(old, new, name):
    draft = objects.simple()
    draft.model.operatorCodes = [schema.OperatorCodeT(old, None, 1, new)]
    written = rewrite(draft.pack())
    (code,) = unpack(written).operatorCodes
    assert (code.deprecatedBuiltinCode, code.builtinCode) == (min(old + new, 127), old + new)
    assert oracle.op_names(written) == [name]


def test_loops_variables_and_signatures_still_run():
    """The first signature doubles x until it reaches 10, and adds that to a variable."""
    draft = Draft()

    def handle():
        resource = draft.tensor((), TYPE.RESOURCE)
        return draft.op(CODE.VAR_HANDLE, [], schema.VarHandleOptionsT("", "sum"), [resource])

    def number(value=None):
        return draft.tensor((1,), data=None if value is None else np.float32([value]))

    draft.op(CODE.CALL_ONCE, [], schema.CallOnceOptionsT(3), [])
    y = draft.op(CODE.WHILE, [draft.input((1,))], schema.WhileOptionsT(1, 2), [number()])
    old = draft.op(CODE.READ_VARIABLE, [handle()], outputs=[number()])
    total = draft.output(CODE.ADD, [old, y], outputs=[number()])
    draft.op(CODE.ASSIGN_VARIABLE, [handle(), total], outputs=[])
    draft.signature("sum")
    draft.new_graph("condition")
    below = draft.tensor((1,), TYPE.BOOL)
    draft.output(CODE.LESS, [draft.input((1,)), number(10)], outputs=[below])
    draft.new_graph("body")
    draft.output(CODE.MUL, [draft.input((1,)), number(2)], outputs=[number()])
    draft.new_graph("start")
    draft.op(CODE.ASSIGN_VARIABLE, [handle(), number(100)], outputs=[])
    draft.new_graph("other")
    draft.output(CODE.NEG, [draft.input((1,))], outputs=[number()])
    draft.signature("negate")

    content = draft.pack()
    for written in (assert_kept(content), tflite_post.optimize(content, strip_names=True)):
        loaded, x = oracle.interpreter(written), np.float32([3])
        runs = [loaded.get_signature_runner(k)(**{f"{k}0": x}) for k in ("sum", "sum", "negate")]
        assert [value.item() for run in runs for value in run.values()] == [112, 124, -3]


def test_what_nothing_uses_is_left_out_and_indexes_follow():
    tidy, littered = Draft(), Draft()
    littered.tensor(data=bytes(16), name="unused")
    littered.buffer(b"unused")
    littered.model.operatorCodes.append(schema.OperatorCodeT(5, None, 99, 5))
    for draft in (tidy, littered):
        x, quantization = draft.input(name="x"), None
        for name in ("scales of scales", "scales", "weights"):
            tensor = draft.tensor(data=bytes(16), quantization=quantization, name=name)
            quantization = objects.detailed(schema.BlockwiseQuantizationT(tensor, -1, 2))
        outputs, inner = [draft.tensor(name="y")], [draft.tensor(name="inner")]
        draft.output("op", [x, tensor], outputs=outputs, intermediates=inner)
    written = rewrite(littered.pack())
    assert written == rewrite(tidy.pack())
    tensors = unpack(written).subgraphs[0].tensors
    weights = next(tensor for tensor in tensors if tensor.name == b"weights")
    scales = tensors[weights.quantization.details.scales]
    assert tensors[scales.quantization.details.scales].name == b"scales of scales"


def test_bytes_in_buffer_zero_count_for_metadata_alone():
    draft = objects.simple()
    draft.model.buffers[0].data = list(b"sixteen bytes...")
    draft.model.metadata = [schema.MetadataT("note", 0)]
    written = rewrite(draft.pack())
    assert objects.metadata(written) == {"note": b"sixteen bytes..."}
    assert meaning(written)["subgraphs"][0]["tensors"][0]["buffer"] == b""


def test_weights_behind_the_flatbuffer_stay_there_and_run():
    draft = objects.simple()
    written = assert_kept(draft.pack_outside(draft.model.buffers[1:]))
    buffer = tflite.Model.GetRootAs(written).Buffers(1)
    assert (buffer.DataLength(), buffer.Offset() % 16, buffer.Size()) == (0, 0, 16)
    assert oracle.run(written, [np.ones((1, 4), np.float32)])[0].tolist() == [[2, 3, 4, 5]]


def test_custom_options_and_odd_sizes_behind_the_flatbuffer_are_kept():
    draft = objects.rich()
    filled = [buffer for buffer in draft.model.buffers[1:] if len(buffer.data)]
    content = draft.pack_outside(filled, draft.model.subgraphs[0].operators[:1])
    written = assert_kept(content + b"trailer")
    assert written.endswith(b"\0\xff\3trailer")
    offset = unpack(written).subgraphs[0].operators[0].largeCustomOptionsOffset
    assert offset
    assert offset % 16 == 0


def test_weights_stay_inside_when_only_metadata_is_outside():
    """TFLite Micro reads no others."""
    draft = objects.simple()
    draft.metadata("note", b"text")
    written = assert_kept(draft.pack_outside(draft.model.buffers[2:]))
    assert not any(buffer.offset for buffer in unpack(written).buffers)


@pytest.mark.parametrize("shift", range(0, 16, 2))
def test_weights_and_wide_numbers_are_aligned(shift):
    draft = objects.rich()
    draft.model.subgraphs[0].tensors[1].name = "n" * shift
    draft.model.buffers[1].data = list(range(4 + shift))
    written = rewrite(draft.pack())
    root = schema.Model.GetRootAs(written)
    graph, custom, pad = (
        root.Subgraphs(0),
        schema.CustomQuantization(),
        schema.StablehloPadOptions(),
    )
    custom.Init(written, graph.Tensors(7).Quantization().Details().Pos)
    pad.Init(written, graph.Operators(1).BuiltinOptions2().Pos)
    blobs = [custom, *map(root.Buffers, range(1, root.BuffersLength()))]
    assert {objects.vector_at(blob, 0) % 16 for blob in blobs} == {0}
    wide = [objects.vector_at(pad, slot) for slot in range(3)]
    wide += [objects.vector_at(graph.Tensors(index).Quantization(), 3) for index in (3, 5)]
    wide += [objects.field_at(root.ExternalBuffers(0), slot) for slot in (2, 3)]
    assert {at % 8 for at in wide} == {0}


def test_equal_buffers_and_vectors_are_stored_once():
    draft, size = Draft(), 1 << 16
    almost = bytearray(size)
    almost[5000] = 1  # between the samples that a hash looks at
    inputs = [
        draft.tensor((2, size // 2), TYPE.INT8, data, quantization=objects.quant([scale, 1.0]))
        for scale, data in enumerate([bytes(size), bytes(size), almost], 1)
    ]
    draft.output("op", inputs)
    graph = tflite.Model.GetRootAs(assert_kept(draft.pack())).Subgraphs(0)
    tensors = list(map(graph.Tensors, inputs))
    assert [tensor.Buffer() for tensor in tensors] == [1, 1, 2]
    assert len({objects.vector_at(tensor.Quantization(), 3) for tensor in tensors}) == 1
    assert len({objects.vector_at(tensor, 0) for tensor in tensors}) == 1


def test_our_own_sharing_stays_within_the_limit_on_reuse():
    draft, channels = Draft(), 4096
    quant = objects.quant(np.ones(channels, np.float32), np.zeros(channels, np.int64))
    draft.output(
        "op", [draft.input((channels,), TYPE.INT8, quantization=quant) for _ in range(500)]
    )
    assert len(rewrite(draft.pack())) < 100_000


def test_the_bytes_do_not_depend_on_the_process():
    content = objects.rich().pack()
    script = (
        "import sys; from tflite_post.format import read, write;"
        "sys.stdout.buffer.write(bytes(write(read(sys.stdin.buffer.read()))))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    written = subprocess.check_output(
        [sys.executable, "-c", script], input=content, env=environment
    )
    assert written == rewrite(content)


def test_strip_names_drops_inner_names_and_debug_data_alone():
    draft = objects.rich()
    draft.metadata("debug_metadata", b"locations")
    content = draft.pack()
    expected = meaning(bytes(tflite_post.optimize(content, validate=False)))
    assert expected["metadata"].pop()["name"] == b"debug_metadata"
    for graph in expected["subgraphs"]:
        for table in (graph, *graph["operators"]):
            table["debugMetadataIndex"] = -1
        for index, tensor in enumerate(graph["tensors"]):
            if index not in graph["inputs"] + graph["outputs"]:
                del tensor["name"]
    calibrated = expected["subgraphs"][0]["tensors"][3]["quantization"]
    del calibrated["min"], calibrated["max"]
    stripped = tflite_post.optimize(content, validate=False, strip_names=True)
    assert meaning(bytes(stripped)) == expected


def test_no_part_of_the_flatbuffer_passes_for_trailing_bytes():
    """Whatever a builder writes first lies at the end of the file."""
    draft = objects.rich()
    graph = draft.model.subgraphs[0]
    leaves = [
        graph.tensors[10].sparsity,
        graph.tensors[12].variantTensors[0],
        graph.operators[1].builtinOptions2,
        graph.operators[3].builtinOptions,
        draft.model.externalBuffers[0],
    ]
    for leaf in leaves:
        builder = flatbuffers.Builder()
        leaf.Pack = lambda _, at=leaf.Pack(builder): at  # noqa: B008
        assert read(draft.pack(builder)).trailer == b""
        del leaf.Pack


LABELS = {"labels.txt": b"cat\ndog\n", "väri/PK": b"PK\x03\x04PK\x05\x06", "empty": b""}


@pytest.mark.parametrize(
    ("files", "trailer", "comment", "origin"),
    list(itertools.product([LABELS, {}], [b"", b"signed"], [b"", b"note"], [None, 0, 100_000])),
)
def test_the_zip_gets_offsets_from_the_start_of_the_file(files, trailer, comment, origin):
    """`origin` is where the input's zip believes that it starts."""
    model = objects.rich().pack() + trailer
    origin = len(model) if origin is None else origin
    written = rewrite(model + objects.zipped(files, bytes(origin), comment)[origin:])
    assert written == objects.zipped(files, rewrite(model), comment)
    assert objects.unzipped(written) == files


def test_trailing_bytes_are_kept_and_padding_is_not():
    content = objects.simple().pack()
    assert rewrite(content + b"\0signed\0").endswith(b"\0signed\0")
    assert rewrite(content + bytes(100)) == rewrite(content)


@pytest.mark.parametrize("is_outside", [False, True])
def test_an_empty_constant_has_a_data_vector_and_an_empty_variable_has_none(is_outside):
    draft = objects.simple()
    weights = draft.model.buffers[1:]
    constant = draft.tensor((0,), TYPE.INT32, b"", name="constant")
    draft.output("op", [constant, draft.tensor((0,), name="variable", isVariable=True)])
    model = objects.unpack(rewrite(draft.pack_outside(weights) if is_outside else draft.pack()))
    data = {t.name: model.buffers[t.buffer].data for t in model.subgraphs[0].tensors}
    assert len(data[b"constant"]) == 0
    assert data[b"variable"] is None
    assert model.buffers[0].data is None
