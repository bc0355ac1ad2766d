"""What only TFLite Micro can tell. For use in a sandbox, where the extra is installed."""

import os
import re
import tempfile

from tflite_post.format import ModelFile
from tflite_post.runtime.sandbox import RunError, step
from tflite_post.runtime.session import Engine, Kernels


def arena_size(file: ModelFile) -> int | None:
    """The bytes of arena that a model uses, or None if it does not load."""
    engine = Engine()
    try:
        session = engine.open(file, Kernels.MICRO)
        with tempfile.TemporaryFile() as log, step(engine.timeout):
            # The figure is only printed, by C code.
            former = os.dup(2)
            os.dup2(log.fileno(), 2)
            session.interpreter.print_allocations()
            os.dup2(former, 2)
            os.close(former)
            log.seek(0)
            found = re.search(rb"allocation total (\d+)", log.read())
    except RunError:
        return None
    return int(found[1]) if found else None
