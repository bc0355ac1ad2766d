"""Models made and read with LiteRT's object API, which shares no code with the product."""

import contextlib
import io
import struct
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests import oracle
from tflite_post.format import read, write

TYPE, CODE = schema.TensorType, schema.BuiltinOperator


def members(enum):
    return {name: value for name, value in vars(enum).items() if name[0] != "_" and name != "NONE"}


def quant(scales, zero_points=None, **fields):
    zero_points = [0] * len(scales) if zero_points is None else zero_points
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points, **fields)


def detailed(details):
    kind = getattr(schema.QuantizationDetails, type(details).__name__[:-1])
    return schema.QuantizationParametersT(detailsType=kind, details=details)


class Draft:
    """Tensors and ops go to the latest graph."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.new_graph("main")

    def new_graph(self, name):
        self.graph = schema.SubGraphT([], [], [], [], name)
        self.model.subgraphs.append(self.graph)
        return len(self.model.subgraphs) - 1

    def buffer(self, data):
        self.model.buffers.append(schema.BufferT(np.frombuffer(bytes(data), np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape=(1, 4), dtype=TYPE.FLOAT32, data=None, **fields):
        fields.setdefault("name", f"t{len(self.graph.tensors)}")
        buffer = 0 if data is None else self.buffer(data)
        self.graph.tensors.append(schema.TensorT(list(shape), dtype, buffer, **fields))
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **fields):
        self.graph.inputs.append(self.tensor(*arguments, **fields))
        return self.graph.inputs[-1]

    def op(self, kind, inputs, options=None, outputs=None, version=1, **fields):
        """`kind` is a builtin's code, or a custom op's name. Gives the first output, if any."""
        code, name = (kind, None) if isinstance(kind, int) else (CODE.CUSTOM, kind)
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), name, version, code))
        outputs = [self.tensor()] if outputs is None else outputs
        table = type(options).__name__[:-1]
        for field, union in (("", schema.BuiltinOptions), ("2", schema.BuiltinOptions2)):
            if table in members(union):
                fields[f"builtinOptions{field}Type"] = getattr(union, table)
                fields[f"builtinOptions{field}"] = options
        index = len(self.model.operatorCodes) - 1
        self.graph.operators.append(schema.OperatorT(index, inputs, outputs, **fields))
        return outputs[0] if outputs else None

    def output(self, *arguments, **fields):
        self.graph.outputs.append(self.op(*arguments, **fields))
        return self.graph.outputs[-1]

    def metadata(self, name, payload):
        entry = schema.MetadataT(name, self.buffer(payload))
        self.model.metadata = [*(self.model.metadata or ()), entry]

    def signature(self, key):
        ends = [
            [schema.TensorMapT(f"{key}{tensor}", tensor) for tensor in reversed(side)]
            for side in (self.graph.inputs, self.graph.outputs)
        ]
        signature = schema.SignatureDefT(*ends, key, len(self.model.subgraphs) - 1)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]

    def pack(self, builder=None):
        builder = builder or flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def pack_outside(self, buffers, ops=()):
        """With these buffers, and the custom options of these ops, behind the flatbuffer."""
        moves = [(buffer, "data", "offset", "size") for buffer in buffers]
        names = ("customOptions", "largeCustomOptionsOffset", "largeCustomOptionsSize")
        moves += [(op, *names) for op in ops]
        contents = [bytes(getattr(table, inline)) for table, inline, *_ in moves]
        for (table, inline, offset, size), content in zip(moves, contents, strict=True):
            vars(table).update({inline: None, offset: 1, size: len(content)})
        start, tail = len(self.pack()), b""
        for (table, _, offset, _), content in zip(moves, contents, strict=True):
            tail += bytes(-(start + len(tail)) % 16)
            setattr(table, offset, start + len(tail))
            tail += content
        return self.pack() + tail


def simple():
    """x + constant, which LiteRT runs."""
    draft = Draft()
    draft.output(CODE.ADD, [draft.input(), draft.tensor(data=np.float32([1, 2, 3, 4]))])
    return draft


def rich():
    """One of every rare thing. It does not run."""
    draft = Draft()
    x = draft.input((1, 4), shapeSignature=[-1, 4], hasRank=True, name=b"\xff\xfe\0x")
    scales = draft.tensor((2,), TYPE.FLOAT16, b"abcd")
    points = draft.tensor((2,), TYPE.INT8, b"ef")
    schemes = [
        quant([0.5, 0.25], [1, -(2**40)], quantizedDimension=1, min=[-1.0], max=[2.0]),
        quant([0.5], []),
        quant([], [7], quantizedDimension=1),
        schema.QuantizationParametersT(min=[0.0], max=[6.0]),
        detailed(schema.CustomQuantizationT([1, 2, 3])),
        detailed(schema.BlockwiseQuantizationT(scales, -1, 32, [1, 32])),
        detailed(schema.MultiAxisQuantizationT(scales, points, 2, [0, 1])),
    ]
    packed = [draft.tensor((3, 3), TYPE.INT4, b"12345", quantization=q) for q in schemes]
    dimensions = [
        schema.DimensionMetadataT(0, 4),
        schema.DimensionMetadataT(
            1, 0, 1, schema.Int32VectorT([0, 70000]), 2, schema.Uint16VectorT([300, 1, 2])
        ),
        schema.DimensionMetadataT(1, 0, 3, schema.Uint8VectorT([0, 3]), 3, schema.Uint8VectorT([])),
    ]
    sparsity = schema.SparsityParametersT([0, 1, 2], [1], dimensions)
    rare = [
        draft.tensor((4, 400), data=bytes(range(12)), sparsity=sparsity),
        draft.tensor(isVariable=True),
        draft.tensor((), TYPE.VARIANT, variantTensors=[schema.VariantSubTypeT([2], 9, True)]),
        draft.tensor(externalBuffer=2**31 + 5),
    ]
    y = draft.op(
        b"Flex\xc0",
        [x, -1, *packed, *rare],
        version=7,
        customOptions=[0, 255, 3],
        customOptionsFormat=1,
        mutatingVariableInputs=[False, True],
        intermediates=[draft.tensor((), TYPE.INT16, quantization=quant([0.1]))],
        debugMetadataIndex=0,
    )
    y = draft.op(CODE.STABLEHLO_PAD, [y], schema.StablehloPadOptionsT([1], [2**40], [0, 0, 3]))
    y = draft.op(CODE.STABLEHLO_CASE, [y], schema.StablehloCaseOptionsT([1, 1]))
    draft.output(30000, [y], schema.VarHandleOptionsT(b"\x80", "shared"))
    draft.graph.debugMetadataIndex = 2
    draft.signature("first")
    draft.new_graph(b"\xe9")
    draft.output("ADD", [draft.input()], customOptions=[])
    draft.signature("second")
    draft.metadata(b"\xa0", b"payload")
    draft.metadata("twice", b"1")
    draft.metadata("twice", b"")
    draft.model.metadataBuffer = [draft.buffer(b"unnamed")]
    draft.model.description = b"\xfd"
    draft.model.externalBufferGroups = [schema.ExternalBufferGroupT("weights.bin")]
    draft.model.externalBuffers = [schema.ExternalBufferT(2**31 + 5, 0, 2**33, 16, "raw")]
    return draft


def rewrite(content):
    """Also holds that a second pass changes nothing."""
    written = bytes(write(read(content)))
    assert bytes(write(read(written))) == written
    return written


def unpack(content):
    return schema.ModelT.InitFromPackedBuf(bytes(content))


def plain(value):
    """Objects as dicts, without the fields that are absent or empty."""
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value]
    if not hasattr(value, "Pack"):
        return value
    fields = {name: plain(field) for name, field in vars(value).items()}
    return {name: field for name, field in fields.items() if field not in (None, [], b"")}


def meaning(content):
    """All that a file says, with buffers and op codes in the place of their indexes."""
    model = plain(unpack(content))

    def held(table, inline, offset, size):
        start, length = table.pop(offset), table.pop(size)
        return bytes(table.pop(inline, content[start : start + length]))

    buffers = [held(buffer, "data", "offset", "size") for buffer in model.pop("buffers")]
    codes = model.pop("operatorCodes", None)
    model["metadataBuffer"] = [buffers[index] for index in model.get("metadataBuffer", ())]
    tensors = [tensor for graph in model["subgraphs"] for tensor in graph["tensors"]]
    for table in (*tensors, *model.get("metadata", ())):
        table["buffer"] = buffers[table["buffer"]]
    for op in (op for graph in model["subgraphs"] for op in graph.get("operators", ())):
        op["opcodeIndex"] = codes[op["opcodeIndex"]]
        large = ("largeCustomOptionsOffset", "largeCustomOptionsSize")
        op["customOptions"] = held(op, "customOptions", *large)
    return model


def metadata(content):
    return {
        entry["name"].decode(): entry["buffer"]
        for entry in meaning(bytes(content)).get("metadata", ())
    }


def is_verified(content):
    """LiteRT runs the FlatBuffers verifier, alignment included, before it looks at any op."""
    try:
        with contextlib.suppress(RuntimeError):
            oracle.interpreter(content)
    except ValueError as error:
        return "not a valid Flatbuffer" not in str(error)
    return True


def field_at(reader, slot):
    """Where a field of one of the bindings' readers lies in the file."""
    offset = reader._tab.Offset(4 + 2 * slot)
    assert offset
    return reader._tab.Pos + offset


def vector_at(reader, slot):
    return reader._tab.Indirect(field_at(reader, slot)) + 4


def zipped(files, before=b"", comment=b""):
    """Appended as upstream does it, with offsets from the start of `before`."""
    stream = io.BytesIO(before)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = comment
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def unzipped(content):
    """As readers in C++ do it: recorded offsets are believed, and members must be stored."""
    count, _, entry = struct.unpack_from("<HII", content, content.rindex(b"PK\x05\x06") + 10)
    files = {}
    for _ in range(count):
        magic, size, *lengths, start = struct.unpack_from("<4s20xI3H8xI", content, entry)
        assert (magic, content[start : start + 4]) == (b"PK\x01\x02", b"PK\x03\x04")
        start += 30 + sum(struct.unpack_from("<HH", content, start + 26))
        files[content[entry + 46 :][: lengths[0]].decode()] = content[start : start + size]
        entry += 46 + sum(lengths)
    return files
