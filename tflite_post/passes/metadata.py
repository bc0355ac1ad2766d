"""Keeps true, or drops, the metadata that a change has made stale."""

import struct
from collections.abc import Iterator

from tflite_post.errors import ModelError, RequestError
from tflite_post.format import indexed_metadata, task_metadata
from tflite_post.format.cursor import UnknownFieldError
from tflite_post.ir import Model
from tflite_post.ops.versions import first_runtime, format_runtime, oldest_runtime
from tflite_post.passes.interface.descriptions import Descriptions

_RUNTIME_VERSION = "min_runtime_version"
_LEGACY_SIGNATURES = "signature_defs_metadata"


class MetadataUpdate:
    """Remembers the interface of a model as it was read."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.descriptions = Descriptions(model)
        self.interface = self._interface()

    def _interface(self) -> list[object]:
        tensors = (t for graph in self.model.entries for t in (*graph.inputs, *graph.outputs))
        return [(t, t.name, t.perm, t.encoding, t.declared) for t in tensors]

    def finish(self, is_edited: bool) -> Iterator[str]:
        """Yields a note for each thing that users should know."""
        model = self.model
        if is_edited:
            self._update_runtime_version()
        if any(op not in g.ops for g in model.graphs for edge in g.control_edges for op in edge):
            yield from self._drop(indexed_metadata.CONTROL_EDGES, "it ordered ops that are gone")
        if self._interface() != self.interface:
            yield from self._drop(_LEGACY_SIGNATURES, "it described the old inputs and outputs")
            try:
                yield from self.descriptions.update()
            except UnknownFieldError as error:
                raise RequestError(f"the metadata cannot follow the edit: {error}") from None
            except (ModelError, IndexError, ValueError, struct.error):
                yield from self._drop(task_metadata.NAME, "it is damaged, or did not fit the model")

    def _drop(self, name: str, reason: str) -> Iterator[str]:
        if self.model.get_metadata(name) is not None:
            self.model.set_metadata(name, None)
            yield f"The metadata '{name}' was dropped: {reason}."

    def _update_runtime_version(self) -> None:
        model = self.model
        is_known = all(op.is_custom or first_runtime(op.kind, op.version) for op in model.ops())
        if is_known and model.get_metadata(_RUNTIME_VERSION) is not None:
            version = format_runtime(oldest_runtime(model)).encode()
            model.set_metadata(_RUNTIME_VERSION, version.ljust(16, b"\0"))
