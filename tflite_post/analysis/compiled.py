"""Models that another tool has compiled or compressed, and that must stay as they are."""

from tflite_post.format import indexed_metadata
from tflite_post.ir import CUSTOM, Model

_DISPATCH = f"{CUSTOM}DISPATCH_OP"
_COMPILED_OPS = {_DISPATCH, "DELEGATE"} | {
    CUSTOM + name for name in ("ethos-u", "edgetpu-custom-op", "NeutronGraph")
}


def frozen_reason(model: Model) -> str | None:
    """Why a model's graph and memory plan must stay as they are, if they must."""
    if model.get_metadata(indexed_metadata.COMPRESSION) is not None:
        return "the model has compressed weights"
    if is_sealed(model) or any(op.kind in _COMPILED_OPS for op in model.ops()):
        return "the model is compiled for an accelerator"
    return None


def is_sealed(model: Model) -> bool:
    """Whether opaque bytes hold offsets or indexes into the file, so that no byte may move."""
    marks = (indexed_metadata.COMPRESSION, "LiteRtStamp")
    has_mark = any(model.get_metadata(name) is not None for name in marks)
    return has_mark or any(op.kind == _DISPATCH for op in model.ops())
