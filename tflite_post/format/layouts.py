"""The layouts of the tables that are read and written directly."""

import re

from tflite_post.format.schema_fields import FIELDS

REF = "I"
"""The `struct` code of an offset to a table, vector or string."""
_FIELD = re.compile(r"(\w+)(?:\[(\d)\]|:(\w)(?:=(\S+))?)?")


class Layout:
    """A table's fields in slot order.

    A scalar is `name:CODE` or `name:CODE=DEFAULT`, with a `struct` code. A vector may be
    `name[WIDTH]`, with the bytes of one element. Any other offset is just `name`.
    """

    def __init__(self, table: str, fields: str) -> None:
        parsed = _FIELD.findall(fields)
        self.table = table
        self.names = tuple(name for name, *_ in parsed)
        self.widths = tuple(int(width or 0) for _, width, _, _ in parsed)
        self.is_ref = tuple(not code for _, _, code, _ in parsed)
        self.codes = tuple(code or REF for _, _, code, _ in parsed)
        self.defaults = tuple(int(default or 0) for *_, default in parsed)


def _generated(table: str) -> Layout:
    return Layout(table, FIELDS[table])


IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
CUSTOM_SCHEME, BLOCKWISE_SCHEME, MULTI_AXIS_SCHEME = 1, 2, 3

MODEL = _generated("Model")
SUBGRAPH = _generated("SubGraph")
TENSOR = _generated("Tensor")
OPERATOR = _generated("Operator")
OPERATOR_CODE = _generated("OperatorCode")
BUFFER = _generated("Buffer")
QUANTIZATION = _generated("QuantizationParameters")
CUSTOM_QUANTIZATION = _generated("CustomQuantization")
BLOCKWISE_QUANTIZATION = _generated("BlockwiseQuantization")  # and MultiAxisQuantization
METADATA = _generated("Metadata")
TENSOR_MAP = _generated("TensorMap")
# The bindings do not tell that the deprecated field is a string, whose bytes we must account for.
SIGNATURE = Layout("SignatureDef", FIELDS["SignatureDef"].replace("_3:B", "_tag"))

# TFLITE_METADATA is a flatbuffer of its own, without bindings. `schemas/metadata.tsv` describes it.
METADATA_IDENTIFIER = b"M001"
MODEL_METADATA = Layout(
    "ModelMetadata",
    "name description version subgraph_metadata author license associated_files min_parser_version",
)
SUBGRAPH_METADATA = Layout(
    "SubGraphMetadata",
    """name description input_tensor_metadata output_tensor_metadata associated_files
    input_process_units output_process_units input_tensor_groups output_tensor_groups
    custom_metadata""",
)
TENSOR_METADATA = Layout(
    "TensorMetadata",
    "name description dimension_names content process_units stats associated_files",
)
PROCESS_UNIT = Layout("ProcessUnit", "options_type:B options")
NORMALIZATION = Layout("NormalizationOptions", "mean std")
NORMALIZATION_TYPE = 1
STATS = Layout("Stats", "max min")
TENSOR_GROUP = Layout("TensorGroup", "name tensor_names")
