"""The slots of the tables that are read directly. A test holds them against the bindings."""

from __future__ import annotations

REF = "I"
"""The `struct` code of an offset to a table, vector or string."""


class Layout:
    """A table's fields in slot order: `None` for an offset, else a code and a default."""

    def __init__(self, table: str, /, **fields: tuple[str, int] | None) -> None:
        self.table = table
        self.names = tuple(fields)
        self.is_ref = tuple(field is None for field in fields.values())
        self.codes = tuple(field[0] if field else REF for field in fields.values())
        self.defaults = tuple(field[1] if field else 0 for field in fields.values())


_BYTE, _UBYTE, _INT, _UINT, _ULONG = ("b", 0), ("B", 0), ("i", 0), ("I", 0), ("Q", 0)
_NO_INDEX = ("i", -1)

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3

MODEL = Layout(
    "Model",
    version=_UINT,
    operator_codes=None,
    subgraphs=None,
    description=None,
    buffers=None,
    metadata_buffer=None,
    metadata=None,
    signature_defs=None,
    external_buffer_groups=None,
    external_buffers=None,
)
SUBGRAPH = Layout(
    "SubGraph",
    tensors=None,
    inputs=None,
    outputs=None,
    operators=None,
    name=None,
    debug_metadata_index=_NO_INDEX,
)
TENSOR = Layout(
    "Tensor",
    shape=None,
    type=_BYTE,
    buffer=_UINT,
    name=None,
    quantization=None,
    is_variable=_UBYTE,
    sparsity=None,
    shape_signature=None,
    has_rank=_UBYTE,
    variant_tensors=None,
    external_buffer=_UINT,
)
OPERATOR = Layout(
    "Operator",
    opcode_index=_UINT,
    inputs=None,
    outputs=None,
    builtin_options_type=_UBYTE,
    builtin_options=None,
    custom_options=None,
    custom_options_format=_BYTE,
    mutating_variable_inputs=None,
    intermediates=None,
    large_custom_options_offset=_ULONG,
    large_custom_options_size=_ULONG,
    builtin_options_2_type=_UBYTE,
    builtin_options_2=None,
    debug_metadata_index=_NO_INDEX,
)
OPERATOR_CODE = Layout(
    "OperatorCode",
    deprecated_builtin_code=_BYTE,
    custom_code=None,
    version=("i", 1),
    builtin_code=_INT,
)
BUFFER = Layout("Buffer", data=None, offset=_ULONG, size=_ULONG)
QUANTIZATION = Layout(
    "QuantizationParameters",
    min=None,
    max=None,
    scale=None,
    zero_point=None,
    details_type=_UBYTE,
    details=None,
    quantized_dimension=_INT,
)
CUSTOM_QUANTIZATION = Layout("CustomQuantization", custom=None)
# MultiAxisQuantization has the same slots.
BLOCKWISE_QUANTIZATION = Layout(
    "BlockwiseQuantization", scales=_INT, zero_points=_INT, block_size=_INT, block_shape=None
)
CUSTOM_SCHEME, BLOCKWISE_SCHEME, MULTI_AXIS_SCHEME = 1, 2, 3
METADATA = Layout("Metadata", name=None, buffer=_UINT)
SIGNATURE = Layout(
    "SignatureDef",
    inputs=None,
    outputs=None,
    signature_key=None,
    deprecated_tag=None,
    subgraph_index=_UINT,
)
TENSOR_MAP = Layout("TensorMap", name=None, tensor_index=_UINT)

# TFLITE_METADATA is a flatbuffer of its own, without bindings. `schemas/metadata.tsv` describes it.
METADATA_IDENTIFIER = b"M001"


def _references(table: str, names: str) -> Layout:
    return Layout(table, **dict.fromkeys(names.split()))


MODEL_METADATA = _references(
    "ModelMetadata",
    "name description version subgraph_metadata author license associated_files min_parser_version",
)
SUBGRAPH_METADATA = _references(
    "SubGraphMetadata",
    """name description input_tensor_metadata output_tensor_metadata associated_files
    input_process_units output_process_units input_tensor_groups output_tensor_groups
    custom_metadata""",
)
TENSOR_METADATA = _references(
    "TensorMetadata",
    "name description dimension_names content process_units stats associated_files",
)
PROCESS_UNIT = Layout("ProcessUnit", options_type=_UBYTE, options=None)
NORMALIZATION = _references("NormalizationOptions", "mean std")
NORMALIZATION_TYPE = 1
STATS = _references("Stats", "max min")
TENSOR_GROUP = _references("TensorGroup", "name tensor_names")
