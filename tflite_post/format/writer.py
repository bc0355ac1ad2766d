"""From a `Model` to a file's bytes."""

from collections.abc import Iterable, Mapping

from tflite_post.errors import RequestError
from tflite_post.format import archive, indexed_metadata, layouts
from tflite_post.format.files import ModelBytes
from tflite_post.format.leaves import OP_CODES, UNION_MEMBERS, pack_options
from tflite_post.format.packer import WEIGHT_ALIGNMENT, Packer
from tflite_post.format.reader import UNKNOWN_BUILTIN
from tflite_post.ir import (
    Buffer,
    Declared,
    DType,
    Graph,
    Model,
    Op,
    Options,
    Quant,
    QuantDetails,
    Signature,
    Tensor,
)

FLATBUFFER_LIMIT = 1 << 31
_Numbers = Mapping[Tensor | None, int]


def write(model: Model) -> ModelBytes:
    """Equal things are stored once, and what nothing uses is left out."""
    writer = _Writer(model, outside_start=WEIGHT_ALIGNMENT)
    size = writer.packer.size
    if size >= FLATBUFFER_LIMIT:
        raise RequestError("the result would not fit a flatbuffer's 2 GB with its weights inside.")
    if writer.outside:
        # Offsets have a fixed width, so the true ones leave the flatbuffer's size as it is.
        writer = _Writer(model, outside_start=size)
    chunks = writer.chunks
    for buffer, start in writer.outside.items():
        chunks += [bytes(start - size), buffer.view]
        size = start + len(buffer)
    chunks.append(model.trailer)
    if model.archive:
        chunks.append(archive.placed_at(model.archive, len(ModelBytes(chunks))))
    return ModelBytes(chunks)


class _Writer:
    def __init__(self, model: Model, outside_start: int) -> None:
        self.model = model
        self.packer = Packer()
        self.outside: dict[Buffer, int] = {}
        self.outside_end = outside_start
        self.buffers: dict[Buffer, int] = {}
        self.buffer_tables = [self.packer.table(layouts.BUFFER)]
        self.codes: dict[tuple[str, int], int] = {}
        self.code_tables: list[int] = []
        self.options: dict[Options, tuple[int, int, int, int]] = {}
        self.graph_numbers = {graph: number for number, graph in enumerate(model.graphs)}
        self.chunks = self.packer.finish(self.root(), layouts.IDENTIFIER)

    def root(self) -> int:
        model, packer = self.model, self.packer
        tensors = [_tensors_in_use(model, graph) for graph in model.graphs]
        numbers: dict[Graph, _Numbers] = {
            graph: {None: -1, **{tensor: number for number, tensor in enumerate(listed)}}
            for graph, listed in zip(model.graphs, tensors, strict=True)
        }
        # Weights go first, which is at the back, so that the structure lies together.
        self.constants = {
            tensor: self.constant(tensor)
            for listed in tensors
            for tensor in listed
            if tensor.data is not None
        }
        metadata = [
            packer.table(layouts.METADATA, packer.text(name), self.buffer(payload))
            for name, payload in indexed_metadata.lowered(model, tensors)
        ]
        unnamed = tuple(map(self.buffer, model.unnamed_metadata))
        graphs = [self.graph(graph, numbers[graph]) for graph in model.graphs]
        return packer.table(
            layouts.MODEL,
            layouts.SCHEMA_VERSION,
            packer.tables(self.code_tables),
            packer.tables(graphs),
            packer.text(model.description),
            packer.tables(self.buffer_tables),
            packer.ints(unnamed or None),
            self.optional(metadata),
            self.optional(self.signature(s, numbers[s.graph]) for s in model.signatures),
            self.optional(map(packer.leaf, model.external_buffer_groups)),
            self.optional(map(packer.leaf, model.external_buffers)),
        )

    def optional(self, tables: Iterable[int]) -> int:
        positions = list(tables)
        return self.packer.tables(positions) if positions else 0

    def constant(self, tensor: Tensor) -> int:
        """LiteRT's GPU accelerator wants a `data` vector even in an empty constant."""
        if tensor.data or not _is_empty_constant(tensor):
            return self.buffer(tensor.data, self.model.weights_outside)
        number = self.buffers.setdefault(empty := Buffer(b""), len(self.buffer_tables))
        if number == len(self.buffer_tables):
            data = self.packer.weights(empty.view)
            self.buffer_tables.append(self.packer.table(layouts.BUFFER, data))
        return number

    def buffer(self, buffer: Buffer | None, outside: bool = False) -> int:
        if not buffer:
            return 0
        # One look-up: for a second buffer with the same bytes, each compares them all.
        number = self.buffers.setdefault(buffer, len(self.buffer_tables))
        if number == len(self.buffer_tables):
            if outside:
                table = self.packer.table(layouts.BUFFER, 0, *self.place_outside(buffer))
            else:
                table = self.packer.table(layouts.BUFFER, self.packer.weights(buffer.view))
            self.buffer_tables.append(table)
        return number

    def place_outside(self, buffer: Buffer) -> tuple[int, int]:
        if buffer not in self.outside:
            self.outside[buffer] = self.outside_end
            self.outside_end += len(buffer) + -len(buffer) % WEIGHT_ALIGNMENT
        return self.outside[buffer], len(buffer)

    def graph(self, graph: Graph, numbers: _Numbers) -> int:
        packer = self.packer
        return packer.table(
            layouts.SUBGRAPH,
            packer.tables([self.tensor(tensor, numbers) for tensor in numbers if tensor]),
            packer.ints(tuple(map(numbers.__getitem__, graph.inputs))),
            packer.ints(tuple(map(numbers.__getitem__, graph.outputs))),
            packer.tables([self.op(op, numbers) for op in graph.ops]),
            packer.text(graph.name),
            graph.debug_index,
        )

    def tensor(self, tensor: Tensor, numbers: _Numbers) -> int:
        packer, extras = self.packer, tensor.extras
        shape, signature, has_rank = tensor.declared or Declared.of(tensor.shape)
        is_rare = any(extras)
        return packer.table(
            layouts.TENSOR,
            packer.ints(shape),
            tensor.dtype,
            self.constants.get(tensor, 0),
            packer.text(tensor.name or None),
            self.quantization(tensor, numbers) if is_rare or tensor.quant else 0,
            tensor.is_variable,
            packer.leaf(extras.sparsity) if is_rare else 0,
            packer.ints(signature),
            has_rank,
            self.optional(map(packer.leaf, extras.variants or ())) if is_rare else 0,
            extras.external_buffer,
        )

    def quantization(self, tensor: Tensor, numbers: _Numbers) -> int:
        packer, extras = self.packer, tensor.extras
        quant = tensor.quant or extras.unscaled or Quant(b"", b"")
        fields = (
            packer.vector(extras.minimum, 4),
            packer.vector(extras.maximum, 4),
            packer.vector(quant.raw_scales or None, 4),
            packer.vector(quant.raw_zero_points or None, 8),
            extras.details.scheme if extras.details else 0,
            self.details(extras.details, numbers) if extras.details else 0,
            quant.axis,
        )
        return packer.table(layouts.QUANTIZATION, *fields) if any(fields) else 0

    def details(self, details: QuantDetails, numbers: _Numbers) -> int:
        packer = self.packer
        if details.scheme == layouts.CUSTOM_SCHEME:
            payload = packer.vector(details.payload, alignment=WEIGHT_ALIGNMENT)
            return packer.table(layouts.CUSTOM_QUANTIZATION, payload)
        return packer.table(
            layouts.BLOCKWISE_QUANTIZATION,
            numbers[details.scales],
            numbers[details.zero_points],
            details.block_size,
            packer.vector(details.payload, 4),
        )

    def op(self, op: Op, numbers: _Numbers) -> int:
        packer, number = self.packer, numbers.__getitem__
        custom, custom_format, outside, mutating, intermediates = op.extras
        member, options, member_2, options_2 = self.options.get(op.options) or self.unions(op)
        offset, size = self.place_outside(custom) if custom and outside else (0, 0)
        return packer.table(
            layouts.OPERATOR,
            self.code(op),
            packer.ints(tuple(map(number, op.inputs))),
            packer.ints(tuple(map(number, op.outputs))),
            member,
            options,
            0 if custom is None or offset else packer.vector(bytes(custom.view), 1, _align(custom)),
            custom_format,
            packer.vector(mutating) if mutating else 0,
            packer.ints(tuple(map(number, intermediates))) if intermediates else 0,
            offset,
            size,
            member_2,
            options_2,
            op.debug_index,
        )

    def unions(self, op: Op) -> tuple[int, int, int, int]:
        """The type and the table of each of an operator's two option unions."""
        fields = (0, 0, 0, 0)
        if op.options.table:
            union, member = UNION_MEMBERS[op.options.table]
            table = self.packer.leaf(pack_options(op.options, self.graph_numbers))
            fields = (0, 0, member, table) if union else (member, table, 0, 0)
        self.options[op.options] = fields
        return fields

    def code(self, op: Op) -> int:
        key = (op.kind, op.version)
        if key not in self.codes:
            kind = "CUSTOM" if op.is_custom else op.kind
            code = OP_CODES[kind] if kind in OP_CODES else int(kind.removeprefix(UNKNOWN_BUILTIN))
            name = self.packer.text(op.label if op.is_custom else None)
            self.codes[key] = len(self.code_tables)
            self.code_tables.append(
                self.packer.table(layouts.OPERATOR_CODE, min(code, 127), name, op.version, code)
            )
        return self.codes[key]

    def signature(self, signature: Signature, numbers: _Numbers) -> int:
        packer = self.packer

        def keyed(tensors: dict[str, Tensor]) -> int:
            entries = [(packer.text(key), numbers[tensor]) for key, tensor in tensors.items()]
            return packer.tables([packer.table(layouts.TENSOR_MAP, *entry) for entry in entries])

        return packer.table(
            layouts.SIGNATURE,
            keyed(signature.inputs),
            keyed(signature.outputs),
            packer.text(signature.key),
            0,
            self.graph_numbers[signature.graph],
        )


def _tensors_in_use(model: Model, graph: Graph) -> list[Tensor]:
    """Those of the graph, and then any that only a signature or another's scales point at."""
    tensors = graph.tensors()
    found = set(tensors)

    def include(others: Iterable[Tensor | None]) -> None:
        for tensor in others:
            if tensor and tensor not in found:
                found.add(tensor)
                tensors.append(tensor)

    for signature in model.signatures_of(graph):
        include((*signature.inputs.values(), *signature.outputs.values()))
    for tensor in tensors:  # which grows meanwhile
        if details := tensor.extras.details:
            include((details.scales, details.zero_points))
    return tensors


def _is_empty_constant(tensor: Tensor) -> bool:
    """A variable must have no data, and strings start with their count."""
    is_plain = not (tensor.is_variable or tensor.extras.external_buffer)
    return 0 in tensor.stored_shape and is_plain and tensor.dtype is not DType.STRING


def _align(custom_options: Buffer) -> int:
    """Large custom options hold compiled code or weights, which kernels use in place."""
    return WEIGHT_ALIGNMENT if len(custom_options) > 1024 else 4
