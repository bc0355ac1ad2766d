"""Tells users what they gave us, when it is not a model."""

from tflite_post.errors import ModelError
from tflite_post.format.layouts import IDENTIFIER

_CONVERT = "Convert it to .tflite first."
_FOREIGN = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`.",
    b"/annex/objects/": "a git-annex pointer. Fetch the model with `git annex get`.",
    b"\x89HDF": f"an HDF5 file, such as a Keras .h5 model. {_CONVERT}",
    b"PK": "a zip archive, such as a .keras, .pt or .task file. Unpack or convert it.",
    b"\x1f\x8b": "a gzip archive. Unpack it first.",
    b"GGUF": f"a GGUF model. {_CONVERT}",
    b"LITERTLM": "a LiteRT-LM bundle. Extract the .tflite that it holds.",
    b"\x08\x01\x12": f"a protocol buffer, such as a SavedModel's saved_model.pb. {_CONVERT}",
    b"\x08": f"a protocol buffer, such as an ONNX model. {_CONVERT}",
    b"<": "an HTML or XML page. Download the raw file, not the page that shows it.",
    b"{": "a JSON file. Give the binary .tflite.",
}


def require_tflite(content: memoryview) -> None:
    if content[4:8] == IDENTIFIER:
        return
    if not content:
        raise ModelError("the file is empty.")
    head = bytes(content[:64])
    for magic, kind in _FOREIGN.items():
        if head.startswith(magic) and len(head) >= 8:
            raise ModelError(f"this is not a TFLite model but {kind}")
    if len(head) < 8:
        raise ModelError(f"the file is truncated or not a TFLite model: it has {len(head)} bytes.")
    raise ModelError("this is not a TFLite model: it lacks the identifier TFL3.")
