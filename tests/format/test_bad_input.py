import contextlib
import random
import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests.format import objects
from tests.format.objects import TYPE, rewrite
from tflite_post import ModelError
from tflite_post.format import archive, cursor, read


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x1c\0\0", "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "HDF5"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (objects.zipped({"config.json": b"{}"}), "zip"),
        (objects.zipped({}), "zip"),
        (b"<!DOCTYPE html>", "HTML"),
        (bytes(100), "identifier"),
        (b"\xff\xff\xff\x7fTFL3", "damaged"),
        (None, "No such file"),
        (..., "folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_line_names_the_file_and_what_it_is(tmp_path_factory, content, cause):
    path = tmp_path_factory.mktemp("bad") / "model.tflite"
    if content is ...:
        path.mkdir()
    elif content is not None:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=f"model.tflite: .*{cause}") as error:
        tflite_post.optimize(path)
    assert "\n" not in str(error.value)


def test_a_file_cut_at_any_length_is_refused_unless_it_lost_only_padding():
    for content in (objects.rich().pack(), rewrite(objects.rich().pack())):
        for length in range(1, len(content)):
            if content[length:].strip(b"\0"):
                with pytest.raises(ModelError, match="truncated"):
                    read(content[:length])


def test_weights_or_a_zip_behind_the_flatbuffer_cannot_be_cut_unnoticed():
    draft = objects.simple()
    model = draft.pack_outside(draft.model.buffers[1:])
    content = objects.zipped({"a": b"1", "b": b"2"}, model, b"comment")
    for length in range(len(model) - 16, len(content) - len(b"comment")):
        if not 0 <= length - len(model) < 4:  # too little to tell from trailing bytes
            with pytest.raises(ModelError, match="truncated"):
                read(content[:length])


@pytest.mark.parametrize(
    ("part", "changes", "cause"),
    [
        ("model", {"version": 4}, "schema version 4"),
        ("model", {"subgraphs": []}, "no subgraph"),
        ("model", {"metadata": [schema.MetadataT("a", 9)]}, "item 9"),
        ("model", {"signatureDefs": [schema.SignatureDefT(subgraphIndex=9)]}, "item 9"),
        ("graph", {"outputs": [-2]}, "item -2"),
        ("graph", {"inputs": [2]}, "writes an input"),
        ("op", {"inputs": [0, 9]}, "item 9"),
        ("op", {"opcodeIndex": 9}, "item 9"),
        ("op", {"inputs": [0, 2]}, "its own result"),
        ("op", {"builtinOptionsType": 92, "builtinOptions": schema.IfOptionsT(9)}, "item 9"),
        ("op", {"builtinOptionsType": 250, "builtinOptions": schema.AbsOptionsT()}, "not know"),
        ("op", {"builtinOptions2Type": 250, "builtinOptions2": schema.AbsOptionsT()}, "not know"),
        ("constant", {"buffer": 9}, "item 9"),
        ("constant", {"type": 100}, "not know"),
        ("constant", {"type": TYPE.FLOAT64}, "too few bytes"),
        ("constant", {"shape": [-4]}, "shape"),
        ("constant", {"shape": [1] * 33}, "32 axes"),
        ("constant", {"shapeSignature": [1 << 20, -1, 1 << 21]}, r"2\*\*40 elements"),
        ("quantization", {"detailsType": 9, "details": schema.AbsOptionsT()}, "not know"),
        ("dimension", {"arrayIndicesType": 9, "arrayIndices": schema.Int32VectorT()}, "not know"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(part, changes, cause):
    draft = objects.simple()
    graph, dimension = draft.graph, schema.DimensionMetadataT()
    graph.tensors[0].quantization = quantization = objects.quant([1.0])
    graph.tensors[0].sparsity = schema.SparsityParametersT(dimMetadata=[dimension])
    parts = {"model": draft.model, "graph": graph, "op": graph.operators[0]}
    parts |= {"constant": graph.tensors[1], "quantization": quantization, "dimension": dimension}
    vars(parts[part]).update(changes)
    with pytest.raises(ModelError, match=cause):
        read(draft.pack())


def test_ops_may_be_out_of_order_but_not_in_a_cycle_or_write_one_tensor():
    draft = objects.simple()
    draft.output("op", draft.graph.outputs[:])
    draft.graph.operators.reverse()
    assert objects.meaning(rewrite(draft.pack())) == objects.meaning(draft.pack())
    draft.graph.operators[1].inputs = [3]
    with pytest.raises(ModelError, match="its own result"):
        read(draft.pack())
    draft.graph.operators[1].outputs = [3]
    with pytest.raises(ModelError, match="two operators"):
        read(draft.pack())


@pytest.mark.parametrize(("payload", "cause"), [([2, 1, 0], "not know"), ([1, 1, 1, 0, 8], "item")])
def test_control_edges_that_cannot_be_followed_are_refused(payload, cause):
    draft = objects.simple()
    draft.metadata("model_control_dependencies", payload)
    with pytest.raises(ModelError, match=cause):
        read(draft.pack())


class NewerBuilder(flatbuffers.Builder):
    """Gives one table, counted from 0, a field beyond its last."""

    def __init__(self, chosen):
        super().__init__()
        self.chosen, self.count = chosen, 0

    def StartObject(self, slots):  # noqa: N802
        super().StartObject(slots + 1)
        if self.count == self.chosen:
            self.PrependInt32Slot(slots, 1, 0)
        self.count += 1


def test_an_unknown_field_in_any_table_is_refused():
    draft = objects.rich()
    read(draft.pack(counter := NewerBuilder(None)))
    for chosen in range(counter.count):
        with pytest.raises(ModelError, match=r"a field of \w+ that this version does not know"):
            read(draft.pack(NewerBuilder(chosen)))


def repeated(table, times):
    """A vector that points many times at one table."""
    pack, positions = table.Pack, []

    def pack_once(builder):
        positions[:] = positions or [pack(builder)]
        return positions[0]

    table.Pack = pack_once
    return [table] * times


@pytest.mark.parametrize("part", ["tensors", "buffers", "dimensions"])
def test_a_small_file_cannot_unfold_into_a_huge_one(part):
    draft, blob = objects.simple(), np.zeros(1 << 16, np.uint8)
    if part == "tensors":
        draft.graph.tensors += repeated(schema.TensorT(), 2000)
        draft.model.subgraphs = repeated(draft.graph, 2000)
    elif part == "buffers":
        draft.model.buffers += repeated(schema.BufferT(blob), 2000)
    else:
        dimension = schema.DimensionMetadataT(1, 0, 3, schema.Uint8VectorT(blob))
        draft.graph.tensors[1].sparsity = schema.SparsityParametersT(
            [], [], repeated(dimension, 999)
        )
    with pytest.raises(ModelError, match="over 64 times its size"):
        read(draft.pack())


def test_too_many_tables_are_refused_before_any_is_read():
    content = bytearray(objects.simple().pack() + bytes(4 * cursor.MAX_TABLES))
    at = objects.vector_at(schema.Model.GetRootAs(content), 4)
    struct.pack_into("<I", content, at - 4, cursor.MAX_TABLES)
    with pytest.raises(ModelError, match="over 5,000,000"):
        read(content)


def test_too_many_files_in_the_zip_are_refused():
    files = dict.fromkeys(map(str, range(archive.MAX_MEMBERS + 1)), b"")
    with pytest.raises(ModelError, match="over 10,000 members"):
        read(objects.zipped(files, objects.simple().pack()))


def mutants(seed, count):
    draft, generator = objects.rich(), random.Random(seed)
    draft.metadata("OfflineMemoryAllocation", np.int32([0, 2, 21, *range(21)]))
    draft.metadata("model_control_dependencies", [1, 2, 1, 0, 2, 0])
    content = objects.zipped({"labels": b"cat"}, draft.pack())
    for _ in range(count):
        mutant = bytearray(content)
        for at in generator.sample(range(len(content)), generator.randint(1, 3)):
            mutant[at] = generator.choice([0, 255, mutant[at] ^ 1 << generator.randrange(8)])
        yield bytes(mutant)


def test_a_damaged_file_is_refused_or_written_whole():
    accepted = []
    for mutant in mutants(seed=0, count=1000):
        with contextlib.suppress(ModelError):
            read(mutant)
            accepted.append(mutant)
    assert 100 < len(accepted) < 900
    for mutant in accepted:
        rewrite(mutant)
