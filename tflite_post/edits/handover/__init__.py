"""Handing work at a model's edge to its caller. Each note says what the caller must now do."""

from tflite_post.edits.handover.preprocessing import drop_preprocessing
from tflite_post.edits.handover.transposes import drop_input_transposes, drop_output_transposes

__all__ = ["drop_input_transposes", "drop_output_transposes", "drop_preprocessing"]
