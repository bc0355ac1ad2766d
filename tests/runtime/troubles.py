"""Models that hang or crash an interpreter, and a look at the processes that run them."""

import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.nets import Net
from tflite_post.format import write
from tflite_post.ir import DType, Op, Options

needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs /proc")


def healthy():
    net = Net()
    return net.bytes(net.relu(net.conv(net.dequantize(net.quantize(net.x)))), signature=True)


def crashing():
    net = Net()
    weights, _ = net.parameters(net.x, (1, 3, 3, 4), 3)
    options = {"stride_h": 1, "stride_w": 1, "depth_multiplier": 1}
    y = net.op("DEPTHWISE_CONV_2D", net.x, weights, **options)
    return net.bytes(net.gelu(y))  # which keeps TFLite Micro from running it


def endless():
    net, condition, body = (Net(shape=(1,)) for _ in range(3))
    condition.model(condition.equal(condition.x, condition.x, like=DType.BOOL))
    body.model(body.neg(body.x))
    fields = {"cond_subgraph_index": condition.graph, "body_subgraph_index": body.graph}
    y = net.x.like((1,))
    net.graph.add(Op("WHILE", [net.x], [y], Options("WhileOptions", fields, (*fields.values(),))))
    model = net.model(y)
    model.graphs += fields.values()
    return bytes(write(model))


def processes(session):
    """The parent of each live process in a session."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, _, its_session = path.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                found[int(path.parent.name)] = int(parent)
    return found


def wait_until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("it never happened")


def interpreting(session):
    """Waits for a process that has loaded the interpreter."""

    def find():
        for process in processes(session):
            with suppress(OSError):
                if "interpreter_wrapper" in Path(f"/proc/{process}/maps").read_text():
                    return process
        return None

    return wait_until(find)
