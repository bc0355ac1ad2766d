"""From a file's bytes to a `Model`."""

import math
import struct

from tflite_post.errors import ModelError
from tflite_post.format import archive, indexed_metadata, layouts
from tflite_post.format.cursor import Cursor, UnknownFieldError
from tflite_post.format.identify import require_tflite
from tflite_post.format.leaves import OP_CODES, OP_NAMES, LeafReader
from tflite_post.ir import (
    CUSTOM,
    NO_OPTIONS,
    Buffer,
    Declared,
    DType,
    Graph,
    Model,
    Op,
    OpExtras,
    Quant,
    QuantDetails,
    Signature,
    Tensor,
    TensorExtras,
)

UNKNOWN_BUILTIN = "BUILTIN_"
"""Starts the kind of an op that is newer than the bindings. Its code follows."""

MAX_AXES = 32
MAX_ELEMENTS = 1 << 40
_DTYPES = {dtype.value: dtype for dtype in DType}


def read(content: bytes | memoryview) -> Model:
    content = memoryview(content)
    require_tflite(content)
    try:
        return _Reader(content).model()
    except KeyError as error:
        cause = f"it refers to item {error} of a shorter list"
    except (struct.error, TypeError, AttributeError, OverflowError):
        cause = "an offset in it leads nowhere"
    except (IndexError, ValueError) as error:
        cause = str(error)
    raise ModelError(f"the file is truncated or damaged: {cause}. Fetch or convert it again.")


class _Reader:
    """Lists that the file indexes are held as dicts, which refuse a negative index."""

    def __init__(self, content: memoryview) -> None:
        self.file = Cursor(content)
        self.outside: set[Buffer] = set()
        self.declared: dict[tuple[object, ...], Declared] = {}
        self.tensors: dict[Graph, dict[int, Tensor]] = {}

    def model(self) -> Model:
        file = self.file
        (version, codes, subgraphs, description, buffers, unnamed, metadata, signatures, *external
         ) = file.root(layouts.MODEL)  # fmt: skip
        if version != layouts.SCHEMA_VERSION:
            raise ModelError(f"it has schema version {version}, and runtimes take only 3.")
        tables = file.tables(subgraphs, layouts.SUBGRAPH)
        if not tables:
            raise ValueError("it has no subgraph")
        model = Model([Graph() for _ in tables])
        self.leaves = LeafReader(file, model.graphs)
        self.codes = dict(
            enumerate(self.code(*t) for t in file.tables(codes, layouts.OPERATOR_CODE))
        )
        self.buffers = dict(
            enumerate(self.buffer(*t) for t in file.tables(buffers, layouts.BUFFER))
        )
        self.buffers.setdefault(0, None)
        self.graphs = dict(enumerate(model.graphs))
        for origin, graph in self.graphs.items():
            graph.origin = origin
            self.graph(graph, *tables[origin])

        model.description = file.text(description) if description else None
        model.signatures = [
            self.signature(*fields) for fields in file.tables(signatures, layouts.SIGNATURE)
        ]
        model.metadata = [
            (file.text(name), self.buffers[buffer])
            for name, buffer in file.tables(metadata, layouts.METADATA)
        ]
        model.unnamed_metadata = [self.buffers[buffer] for buffer in file.ints(unnamed)]
        model.external_buffer_groups = self.packed("ExternalBufferGroup", external[0])
        model.external_buffers = self.packed("ExternalBuffer", external[1])
        tensors = [list(known.values()) for known in self.tensors.values()]
        model.weights_outside = bool(self.outside) and any(
            tensor.data in self.outside for listed in tensors for tensor in listed
        )
        model.trailer, model.archive = archive.split_tail(bytes(file.content[file.end :]))
        indexed_metadata.lift(model, tensors)
        if model.get_metadata(indexed_metadata.COMPRESSION) is None:
            _require_whole_constants(tensors)
        return model

    def packed(self, table: str, at: int) -> tuple[bytes, ...]:
        return tuple(self.leaves.packed(table, position) for position in self.file.positions(at))

    def code(self, old_code: int, name: int, version: int, new_code: int) -> tuple[str, int]:
        code = max(old_code, new_code)
        if code == OP_CODES["CUSTOM"]:
            return CUSTOM + self.file.text(name), version
        self.file.text(name)  # to account for its bytes
        return OP_NAMES.get(code, f"{UNKNOWN_BUILTIN}{code}"), version

    def buffer(self, data: int, offset: int, size: int) -> Buffer | None:
        if data and (content := self.file.vector(data)):
            return Buffer(content)
        if offset > 1 and size:
            self.outside.add(buffer := Buffer(self.file.span(offset, size)))
            return buffer
        return None

    def graph(
        self, graph: Graph, tensors: int, inputs: int, outputs: int, ops: int, name: int, debug: int
    ) -> None:
        file = self.file
        tables = file.tables(tensors, layouts.TENSOR)
        # Made first and filled in afterwards, since a tensor may name another as its scales.
        self.tensors[graph] = known = {n: Tensor(DType.FLOAT32, None) for n in range(len(tables))}
        for origin, fields in enumerate(tables):
            self.tensor(known, origin, fields)
        is_in_order = True
        for origin, fields in enumerate(file.tables(ops, layouts.OPERATOR)):
            op = self.op(known, fields)
            op.origin = origin
            for tensor in op.outputs:
                if tensor.producer:
                    raise ValueError(f"two operators write tensor {tensor.origin}")
                if tensor.readers or tensor in op.inputs:
                    is_in_order = False
            graph.add(op)
        if not is_in_order:
            stored_order = graph.ops
            graph.sort()  # refuses a cycle
            graph.ops = stored_order
        graph.name = file.text(name) if name else None
        graph.inputs = [known[index] for index in file.ints(inputs)]
        if any(tensor.producer for tensor in graph.inputs):
            raise ValueError("an operator writes an input of its graph")
        graph.set_outputs([known[index] for index in file.ints(outputs)])
        for tensor in known.values():
            # A file cannot give a constant zero bytes, so an empty one looks unwritten.
            if 0 in (tensor.shape or ()) and not (tensor.producer or tensor in graph.inputs):
                tensor.data = tensor.data or Buffer(b"")
        graph.debug_index = debug

    def tensor(self, known: dict[int, Tensor], origin: int, fields: list[int]) -> None:
        (shape, dtype, buffer, name, quant, variable, sparsity, signature, has_rank, variants,
         external) = fields  # fmt: skip
        file, tensor = self.file, known[origin]
        if dtype not in _DTYPES:
            raise UnknownFieldError("a tensor type")
        tensor.origin = origin
        tensor.name = file.text(name)
        tensor.dtype = _DTYPES[dtype]
        tensor.data = self.buffers[buffer] if buffer else None  # runtimes ignore buffer 0
        tensor.is_variable = bool(variable)
        tensor.declared = declared = self.declare(shape, signature, has_rank)
        tensor.shape = declared.claim if tensor.data is None else declared.shape or ()
        if quant and any(fields := file.table(quant, layouts.QUANTIZATION)):
            self.quantization(tensor, known, fields)
        if sparsity or variants or external:
            tensor.extras = tensor.extras._replace(
                sparsity=self.leaves.packed("SparsityParameters", sparsity) if sparsity else None,
                variants=self.packed("VariantSubType", variants) if variants else None,
                external_buffer=external,
            )

    def declare(self, shape_at: int, signature_at: int, has_rank: int) -> Declared:
        shape = self.file.ints(shape_at) if shape_at else None
        signature = self.file.ints(signature_at) if signature_at else None
        key = (shape, signature, has_rank)
        if key not in self.declared:
            for sizes in (shape or (), signature or ()):
                if len(sizes) > MAX_AXES or math.prod(filter(None, sizes)) ** 2 > MAX_ELEMENTS**2:
                    raise ModelError(f"a tensor has over {MAX_AXES} axes or 2**40 elements.")
                if min(sizes, default=0) < -1:
                    raise ValueError(f"a tensor has the shape {list(sizes)}")
            self.declared[key] = Declared(shape, signature, bool(has_rank))
        return self.declared[key]

    def quantization(self, tensor: Tensor, known: dict[int, Tensor], fields: list[int]) -> None:
        minimum, maximum, scales, zero_points, scheme, details, axis = fields
        raw = self.file.raw
        quant = Quant(raw(scales, 4) or b"", raw(zero_points, 8) or b"", axis)
        tensor.quant = quant if quant.raw_scales else None
        if minimum or maximum or scheme or not tensor.quant:
            tensor.extras = TensorExtras(
                raw(minimum, 4) or None,
                raw(maximum, 4) or None,
                quant if any(quant) and not tensor.quant else None,
                self.details(known, scheme, details) if scheme and details else None,
            )

    def details(self, known: dict[int, Tensor], scheme: int, at: int) -> QuantDetails:
        file = self.file
        if scheme == layouts.CUSTOM_SCHEME:
            return QuantDetails(scheme, file.raw(*file.table(at, layouts.CUSTOM_QUANTIZATION)))
        if scheme not in (layouts.BLOCKWISE_SCHEME, layouts.MULTI_AXIS_SCHEME):
            raise UnknownFieldError("a kind of quantization")
        *indexes, block_size, axes = file.table(at, layouts.BLOCKWISE_QUANTIZATION)
        scales, zero_points = (None if index == -1 else known[index] for index in indexes)
        return QuantDetails(scheme, file.raw(axes, 4), scales, zero_points, block_size)

    def op(self, known: dict[int, Tensor], fields: list[int]) -> Op:
        (code, inputs, outputs, member, options, custom, custom_format, mutating, intermediates,
         offset, size, member_2, options_2, debug_index) = fields  # fmt: skip
        file = self.file
        kind, version = self.codes[code]
        op = Op(
            kind,
            [None if index == -1 else known[index] for index in file.ints(inputs)],
            [known[index] for index in file.ints(outputs)],
            NO_OPTIONS,
            version,
        )
        op.debug_index = debug_index
        if member and options:
            op.options = self.leaves.options(0, member, options)
        if member_2 and options_2:
            if op.options.table:
                raise ValueError(f"a {kind} has two tables of options")
            op.options = self.leaves.options(1, member_2, options_2)
        if custom or custom_format or mutating or intermediates or offset > 1:
            content = file.vector(custom) if custom else None
            if outside := content is None and offset > 1:
                content = file.span(offset, size)
            op.extras = OpExtras(
                None if content is None else Buffer(content),
                custom_format,
                outside,
                file.raw(mutating) or None,
                tuple(known[index] for index in file.ints(intermediates)),
            )
        return op

    def signature(self, inputs: int, outputs: int, key: int, tag: int, index: int) -> Signature:
        graph = self.graphs[index]
        self.file.text(tag)  # to account for its bytes

        def keyed(at: int) -> dict[str, Tensor]:
            entries = self.file.tables(at, layouts.TENSOR_MAP)
            return {self.file.text(name): self.tensors[graph][tensor] for name, tensor in entries}

        return Signature(self.file.text(key), graph, keyed(inputs), keyed(outputs))


def _require_whole_constants(tensors: list[list[Tensor]]) -> None:
    for listed in tensors:
        for tensor in listed:
            if tensor.data and len(tensor.data) < tensor.nbytes and not tensor.extras.sparsity:
                raise ValueError(f"tensor {tensor.origin} has too few bytes for its shape")
