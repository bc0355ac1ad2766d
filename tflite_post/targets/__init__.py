"""Where a model has to run, and what each device there can do."""

from tflite_post.targets.target import Target

__all__ = ["Target"]
