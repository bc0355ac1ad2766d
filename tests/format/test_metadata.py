import struct

import flatbuffers
import numpy as np
import pytest

import tflite_post
from tests import oracle
from tests.format import objects
from tests.format.objects import CODE, TYPE, Draft, meaning, metadata, rewrite
from tflite_post.format.task_metadata import TaskMetadata

PLAN, EDGES, TASK = "OfflineMemoryAllocation", "model_control_dependencies", "TFLITE_METADATA"


def chain(*kinds, **entries):
    """An unused tensor, and then ops in a row."""
    draft = Draft()
    draft.tensor()
    y = x = draft.input()
    for kind in kinds:
        options = objects.schema.AddOptionsT() if kind == CODE.ADD else None
        y = draft.op(kind, [y, x] if kind == CODE.ADD else [y], options)
    draft.graph.outputs = [y]
    for name, payload in entries.items():
        draft.metadata(name, payload)
    return draft


def test_a_memory_plan_follows_the_tensors_of_every_subgraph():
    draft = chain(CODE.ABS, **{PLAN: np.int32([0, 2, 5, 64, 0, 16, 48, -1])})
    draft.new_graph("second")
    draft.tensor()
    draft.input()
    assert metadata(rewrite(draft.pack()))[PLAN] == bytes(np.int32([0, 2, 3, 0, 16, -1]))


def test_a_memory_plan_still_serves_micro():
    content = chain(CODE.ABS, CODE.NEG, **{PLAN: np.int32([0, 1, 4, 0, 32, 16, 0])}).pack()
    result = tflite_post.optimize(content)
    assert metadata(result)[PLAN] == bytes(np.int32([0, 1, 3, 32, 16, 0]))
    assert oracle.run_micro(result, [np.float32([[1, -2, 3, 4]])])[0].tolist() == [[-1, -2, -3, -4]]


@pytest.mark.parametrize(
    ("name", "payload"),
    [
        (PLAN, b"abc"),
        (PLAN, bytes(np.int32([0, 1, 3, 0, 16]))),
        (PLAN, bytes(np.int32([0, 1, 4, 0, 16, 32, 48]))),
        (EDGES, bytes([1, 2, 0, 0])),
        (EDGES, bytes([1, 1])),
        (EDGES, bytes([1, 1, 1, 0])),
        (EDGES, bytes([1, 1, 0, 0])),
    ],
)
def test_indexes_that_never_fitted_are_not_made_to_look_right(name, payload):
    assert metadata(rewrite(chain(CODE.ABS, **{name: payload}).pack()))[name] == payload


def test_control_edges_follow_their_ops():
    edges = bytes([1, 1, 1, 4, 0x82, 0x01])  # from op 2 to op 65
    content = chain(CODE.ADD, CODE.RELU, *[CODE.SIN] * 64, **{EDGES: edges}).pack()
    assert metadata(rewrite(content))[EDGES] == edges
    assert metadata(tflite_post.optimize(content))[EDGES] == bytes([1, 1, 1, 2, 0x80, 0x01])


@pytest.mark.parametrize(
    ("name", "payload"), [(PLAN, np.int32([0, 1, 4, 0, 0, 16, 32])), (EDGES, [1, 1, 1, 0, 2])]
)
def test_stale_indexes_are_dropped_with_a_note(name, payload):
    result = tflite_post.optimize(chain(CODE.ADD, CODE.RELU, **{name: payload}).pack())
    assert name not in metadata(result)
    assert f"'{name}' was dropped" in str(result.report)


@pytest.mark.parametrize("strip_names", [False, True])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [(CODE.ABS, "COMPRESSION_METADATA"), (CODE.ABS, "LiteRtStamp"), ("DISPATCH_OP", "any")],
)
def test_a_file_with_opaque_offsets_keeps_every_byte(kind, mark, strip_names):
    content = chain(CODE.ADD, CODE.RELU, kind, **{mark: b"opaque"}).pack()
    assert bytes(tflite_post.optimize(content, strip_names=strip_names)) == content


def test_a_compiled_model_keeps_its_graph_and_plan_when_names_go():
    plan = np.int32([0, 1, 5, -1, 0, 16, 32, 48])
    content = chain(CODE.ADD, CODE.RELU, "ethos-u", **{PLAN: plan}).pack()
    assert bytes(tflite_post.optimize(content)) == content
    result = tflite_post.optimize(content, strip_names=True)
    assert oracle.op_names(result) == ["ADD", "RELU", "ethos-u"]
    assert metadata(result)[PLAN] == bytes(np.int32([0, 1, 4, 0, 16, 32, 48]))


# TFLITE_METADATA as plain values: a table is a dict by slot, and a vector of floats is a tuple.


def build(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        builder.Prep(16, len(value))
        return builder.CreateByteVector(value)
    if isinstance(value, tuple):
        return builder.CreateNumpyVector(np.float32(value))
    if isinstance(value, list):
        items = [build(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    parts = {slot: build(builder, v) for slot, v in value.items() if not isinstance(v, int)}
    builder.StartObject(12)
    for slot, field in value.items():
        if slot in parts:
            builder.PrependUOffsetTRelativeSlot(slot, parts[slot], 0)
        else:
            builder.PrependUint8Slot(slot, field, 0)
    return builder.EndObject()


def packed(value):
    builder = flatbuffers.Builder()
    builder.Finish(build(builder, value), b"M001")
    return bytes(builder.Output())


def assert_holds(payload, expected, at=0):
    """The offset at `at` leads to just this, in bounds and aligned."""
    if isinstance(expected, int):
        assert payload[at] == expected
        return
    assert payload[4:8] == b"M001"
    assert at % 4 == 0
    at += struct.unpack_from("<I", payload, at)[0]
    assert at % 4 == 0
    (head,) = struct.unpack_from("<i", payload, at)
    if isinstance(expected, dict):
        assert at - head >= 0
        assert head % 2 == 0
        count = struct.unpack_from("<H", payload, at - head)[0] // 2 - 2
        offsets = struct.unpack_from(f"<{count}H", payload, at - head + 4)
        assert {slot for slot, offset in enumerate(offsets) if offset} == expected.keys()
        for slot, field in expected.items():
            assert_holds(payload, field, at + offsets[slot])
        return
    assert head == len(expected)
    if isinstance(expected, list):
        for index, item in enumerate(expected):
            assert_holds(payload, item, at + 4 + 4 * index)
    elif isinstance(expected, tuple):
        assert struct.unpack_from(f"<{head}f", payload, at + 4) == expected
    elif isinstance(expected, str):
        assert payload.startswith(expected.encode() + b"\0", at + 4)
    else:
        assert payload.startswith(expected, at + 4)
        assert (at + 4) % 16 == 0


def described(input_stats=((1.0, 2.0), (-1.0,)), top=1.0, name="model"):
    normalization = {0: 1, 1: {0: (127.5,), 1: (127.5,)}}
    image = {0: "image", 1: "RGB", 2: ["n", "c"], 3: {0: 2, 1: {0: 1}}, 4: [normalization]}
    image[5] = dict(enumerate(input_stats))
    scores = {0: "scores", 5: {0: (top,)}, 6: [{0: "labels.txt", 2: 2}]}
    groups = [{0: "result", 1: ["scores"]}, {0: "loose", 1: ["named nowhere"]}]
    graph = {0: "main", 2: [image], 3: [scores], 8: groups, 9: [{0: "custom", 1: b"blob"}]}
    return {0: name, 1: "about", 2: "v1", 3: [graph, {0: "second"}], 4: "me", 5: "MIT", 7: "1.5.0"}


def quantized(payload):
    draft = Draft()
    inner = [draft.tensor(dtype=TYPE.INT8, quantization=objects.quant([0.25], [3])) for _ in "ab"]
    draft.op(CODE.QUANTIZE, [draft.input()], outputs=inner[:1])
    draft.op(CODE.ABS, inner[:1], outputs=inner[1:], version=2)
    draft.output(CODE.DEQUANTIZE, inner[1:], version=2)
    draft.metadata(TASK, payload)
    return objects.zipped({"labels.txt": b"cat"}, draft.pack())


@pytest.mark.parametrize("name", ["", "four", "8 letters"])
@pytest.mark.parametrize(
    ("options", "input_stats", "top"),
    [
        ({}, ((1, 2), (-1,)), 1),
        ({"strip_io": True}, ((7, 11), (-1,)), 7),
        ({"input_type": "uint8"}, ((135, 139), (127,)), 1),
    ],
)
def test_stats_follow_a_new_type_and_all_else_is_kept(options, input_stats, top, name):
    result = bytes(tflite_post.optimize(quantized(packed(described(name=name))), **options))
    assert_holds(metadata(result)[TASK], described(input_stats, top, name))
    assert objects.unzipped(result) == {"labels.txt": b"cat"}


def test_stats_come_back_with_the_old_type():
    stripped = bytes(tflite_post.optimize(quantized(packed(described())), strip_io=True))
    result = tflite_post.optimize(stripped, input_type="float32", output_type="float32")
    assert_holds(metadata(result)[TASK], described())


@pytest.mark.parametrize("padding", range(0, 16, 4))
def test_a_group_goes_with_its_member_and_axis_names_follow_their_axes(padding):
    task = TaskMetadata(packed(expected := described()) + bytes(padding))
    task.sides["output"] = [task.blank("cut")]
    task.permute_dimensions(task.sides["input"][0], [1, 0])
    graph = expected[3][0]
    graph[2][0][2], graph[3], graph[8] = ["c", "n"], [{0: "cut"}], graph[8][1:]
    assert_holds(bytes(task), expected)


def test_damaged_task_metadata_is_carried_until_an_edit_needs_it():
    content = quantized(packed(described())[:40])
    assert meaning(bytes(tflite_post.optimize(content)))["metadata"] == meaning(content)["metadata"]
    result = tflite_post.optimize(content, strip_io=True)
    assert f"'{TASK}' was dropped" in str(result.report)
