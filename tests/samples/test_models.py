"""Public models: none broken, none refused, nothing lost, none larger."""

import io
import subprocess
import sys
import zipfile

import pytest
from ai_edge_litert import schema_py_generated as schema

import tflite_post
from tests import oracle
from tflite_post.format import read
from tflite_post.passes.memory.candidates import count_macs

# Metadata that a rewrite makes stale, and that the report then names.
MAY_GO = {b"OfflineMemoryAllocation"}
RUN_ON_MICRO = """
import sys
from tflite_micro.python.tflite_micro import runtime
loaded = runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 28)
if sys.argv[2] == "invoke":
    loaded.invoke()
"""
HEAVY_MACS = 2e9


def kept(content):
    """What promise 2 covers, as LiteRT's own bindings read it."""
    model = schema.ModelT.InitFromPackedBuf(content)
    main = model.subgraphs[0]

    def names(graph, keyed):
        return [(entry.name, graph.tensors[entry.tensorIndex].name) for entry in keyed or ()]

    archive = (
        zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
    )
    custom = [
        (
            model.operatorCodes[op.opcodeIndex].customCode,
            bytes(() if op.customOptions is None else op.customOptions),
        )
        for graph in model.subgraphs
        for op in graph.operators or ()
    ]
    return {
        "ends": [[main.tensors[i].name for i in side] for side in (main.inputs, main.outputs)],
        "signatures": [
            (
                s.signatureKey,
                [names(model.subgraphs[s.subgraphIndex], k) for k in (s.inputs, s.outputs)],
            )
            for s in model.signatureDefs or ()
        ],
        "metadata": [entry.name for entry in model.metadata or () if entry.name not in MAY_GO],
        "files": archive and {name: archive.read(name) for name in archive.namelist()},
        "custom ops": [op for op in custom if op[0] and not op[0].startswith(b"Flex")],
        "description": model.description,
    }


def versions(content):
    newest = {}
    for code in schema.ModelT.InitFromPackedBuf(content).operatorCodes:
        kind = max(code.builtinCode, code.deprecatedBuiltinCode)
        newest[kind] = max(newest.get(kind, 0), code.version)
    return newest


def kernels(content):
    """All that decides whether an op that TFLite Micro has loaded also runs."""
    return {
        (op.kind, op.options, *((t.encoding, t.stored_shape) for t in (*op.operands, *op.outputs)))
        for op in read(content).ops()
    }


def micro_can(step, path):
    command = [sys.executable, "-c", RUN_ON_MICRO, path, step]
    return subprocess.run(command, capture_output=True, timeout=300).returncode == 0


@pytest.mark.parametrize("strip_io", [False, True], ids=["default", "strip_io"])
def test_model_keeps_the_promises(model_path, strip_io, tmp_path):
    original = model_path.read_bytes()
    result = tflite_post.optimize(model_path, strip_io=strip_io)
    content, report = bytes(result), result.report

    assert not any("was not run:" in line for line in report.check.left_out)
    assert kept(content) == kept(original)
    assert len(content) <= len(original)
    assert report.after.ops.total() <= report.before.ops.total()
    before = versions(original)
    assert all(version <= before.get(kind, version) for kind, version in versions(content).items())
    assert bytes(tflite_post.optimize(content, strip_io=strip_io, no_validate=True)) == content

    pytest.importorskip("tflite_micro")
    if model_path.stem == "nested_while":  # which never returns on the zeros of a new arena
        return
    if report.before.size < 1 << 20 or strip_io:  # the large ones are slow there, so once will do
        is_heavy = count_macs(read(content).ops()) > HEAVY_MACS
        step = "load" if is_heavy and kernels(content) <= kernels(original) else "invoke"
        result.save(out := tmp_path / "out.tflite")
        assert micro_can(step, out) or not micro_can(step, model_path)


def test_hand_landmarks_lose_their_relus(samples):
    path = samples / "models/hand_landmark_3d.tflite"
    assert oracle.op_names(path.read_bytes()).count("RELU") == 38
    assert "RELU" not in oracle.op_names(tflite_post.optimize(path))
