"""Small files that claim much, through the command, under a cap on memory and CPU time."""

import os
import struct
import subprocess
import sys
import zipfile
from io import BytesIO

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.format import objects
from tests.format.test_bad_input import repeated
from tests.nets import Net
from tflite_post.format import archive, write
from tflite_post.ir import Graph, Model, Op, Tensor
from tflite_post.rewrite.build import options_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")

CAPPED = """
import resource, runpy
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
runpy.run_module("tflite_post", run_name="__main__")
"""
VAST = (1 << 18, 1 << 18)


def with_shape(shape):
    draft = objects.simple()
    draft.graph.tensors[1].shape = shape
    return draft.pack()


def with_count_of_subgraphs(count):
    content = bytearray(objects.simple().pack())
    struct.pack_into(
        "<I", content, objects.vector_at(schema.Model.GetRootAs(content), 2) - 4, count
    )
    return content


def with_shared_tables():
    draft = objects.simple()
    draft.graph.tensors += repeated(schema.TensorT(), 5000)
    draft.model.subgraphs = repeated(draft.graph, 5000)
    return draft.pack()


def with_buffer_outside(size):
    draft = objects.simple()
    draft.model.buffers[1] = schema.BufferT(offset=16, size=size)
    return draft.pack()


def with_members(count):
    return objects.zipped(dict.fromkeys(map(str, range(count)), b""), objects.simple().pack())


def with_member_that_claims_4_gb():
    stream = BytesIO(objects.simple().pack())
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as files:
        files.writestr("labels", bytes(1 << 16))
    content = bytearray(stream.getvalue())
    struct.pack_into("<I", content, content.rfind(b"PK\1\2") + 24, (1 << 32) - 2)
    return content


def with_calls(depth, calls=1, is_circular=False):
    """Each graph calls the next, each time with another shape."""
    graphs = [Graph() for _ in range(depth)]
    for graph, callee in zip(graphs, [*graphs[1:], is_circular and graphs[0]], strict=True):
        net = Net(shape=(2,))
        x, graph.inputs = net.x, [net.x]
        for _ in range(calls if callee else 0):
            options = options_for("IF", then_subgraph_index=callee, else_subgraph_index=callee)
            options.graphs = (callee, callee)
            graph.add(Op("IF", [Tensor.constant(np.array(True)), x], [x := x.like((2,))], options))
            graph.add((x := net.concatenation(x, net.x, axis=0)).producer)
        graph.set_outputs([x])
    return bytes(write(Model(graphs)))


def computing(build, shape=VAST):
    net = Net(shape=shape)
    return net.bytes(build(net, net.x))


REFUSED = {
    "2**40 elements": lambda: with_shape([1 << 30] * 3),
    "32 axes": lambda: with_shape([1] * 10_000),
    "too few bytes": lambda: with_shape(VAST),
    "outside the file": lambda: with_count_of_subgraphs((1 << 32) - 1),
    "truncated": lambda: with_buffer_outside(1 << 62),
    "64 times its size": with_shared_tables,
    "10,000 members": lambda: with_members(archive.MAX_MEMBERS + 1),
}
HARMLESS = {
    "zip bomb": with_member_that_claims_4_gb,
    "deep calls": lambda: with_calls(2000),
    "branching calls": lambda: with_calls(60, calls=3),
    "circular calls": lambda: with_calls(3, is_circular=True),
    "vast input": lambda: computing(lambda net, x: net.relu(net.add(net.mul(x, 2), 1))),
    "vast fill": lambda: computing(lambda net, x: net.add(x, net.fill(VAST, np.float32(1)))),
    "vast tile": lambda: computing(lambda net, x: net.mul(x, net.tile(net.normal(1, 1), VAST))),
    "vast range": lambda: computing(lambda net, x: net.range(0, 2**31 - 1, 1)),
}


def optimize(folder, content):
    (folder / "in.tflite").write_bytes(content)
    arguments = ["optimize", folder / "in.tflite", "-o", folder / "out.tflite", "--no-validate"]
    return subprocess.run(
        [sys.executable, "-c", CAPPED, *arguments],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves address space
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("cause", REFUSED)
def test_a_claim_past_a_limit_is_refused_in_one_line(tmp_path, cause):
    done = optimize(tmp_path, REFUSED[cause]())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert cause in done.stderr
    assert os.listdir(tmp_path) == ["in.tflite"]


@pytest.mark.parametrize("claim", HARMLESS)
def test_a_claim_within_the_limits_is_never_unfolded(tmp_path, claim):
    done = optimize(tmp_path, HARMLESS[claim]())
    assert (done.returncode, done.stderr) == (0, "")
    assert (tmp_path / "out.tflite").exists()
