"""Exported source compiles, holds the model, and registers exactly its ops."""

import shutil
import subprocess

import pytest

import tflite_post
from tests.nets import Net
from tflite_post.cli import main
from tflite_post.ir import CUSTOM, Model, Op
from tflite_post.targets.micro.c_source import resolver_methods

HOSTILE = '*/ #error "out" /* ??/\n#error again\\\n\x1b[2J {name} \u202e\\'
PRINT_ARRAY = """
#include <stdint.h>
#include <stdio.h>
#include "model.h"
#include "model.h"
int main(void) {
  volatile uintptr_t address = (uintptr_t)g_model;
  return fwrite(g_model, 1, g_model_len, stdout) != g_model_len || address % 16;
}
"""
PRINT_OPS = """
#include <stdio.h>
#include "model.h"
enum Status { kOk, kError };
#define OP(name) Status Add##name() { puts(#name); return room-- ? kOk : kError; }
struct Resolver { int room; OP(Conv2D) OP(MaxPool2D) OP(Relu6) OP(Tanh) };
int main() {
  Resolver enough = {g_model_op_count}, full = {0};
  return !g_model_add_ops(enough) || g_model_add_ops(full);
}
"""


def model(name="x", custom=None):
    net = Net()
    net.x.name = name
    y = net.relu6(net.pool(net.conv(net.conv(net.x))))
    if custom:
        net.graph.add(op := Op(CUSTOM + custom, [y], [y.like(y.shape)]))
        y = op.out
    return net.bytes(y)


def compile_in(folder, compiler, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run([compiler, *strict, *arguments], cwd=folder, check=True)


def output_of(folder, compiler, program, *arguments):
    name = "main.c" if compiler == "gcc" else "main.cc"
    (folder / name).write_text(program)
    compile_in(folder, compiler, name, *arguments, "-o", "main")
    return subprocess.run([folder / "main"], capture_output=True, check=True).stdout


@pytest.mark.parametrize("user", ["gcc", "g++"])
@pytest.mark.parametrize(
    ("file", "compiler", "standard"), [("model.c", "gcc", "c99"), ("model.cc", "g++", "c++11")]
)
def test_the_array_is_the_model_and_is_aligned(tmp_path, file, compiler, standard, user):
    content = model(HOSTILE, HOSTILE)
    tflite_post.export(content, tmp_path / file)
    compile_in(tmp_path, compiler, f"-std={standard}", "-c", file)
    assert output_of(tmp_path, user, PRINT_ARRAY, "model.o") == content


def test_the_resolver_gets_each_op_once_and_a_failure_is_passed_on(tmp_path):
    tflite_post.export(model(), tmp_path / "model.cc")
    added = output_of(tmp_path, "g++", PRINT_OPS).decode().split()
    assert added == ["Conv2D", "MaxPool2D", "Relu6", "Conv2D"]


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("ADD_N", "AddN"),
        ("BATCH_MATMUL", "BatchMatMul"),
        ("BATCH_TO_SPACE_ND", "BatchToSpaceNd"),
        ("CUMSUM", "CumSum"),
        ("L2_POOL_2D", "L2Pool2D"),
        ("PADV2", "PadV2"),
        ("SELECT_V2", "SelectV2"),
        ("SVDF", "Svdf"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"),
        (CUSTOM + "TFLite_Detection_PostProcess", "DetectionPostprocess"),
        (CUSTOM + "SignalPCAN", "PCAN"),
        (CUSTOM + "ADD", None),
        ("CONV_3D", None),
    ],
)
def test_a_method_is_spelled_as_in_tflite_micro(kind, method):
    net = Net()
    net.graph.add(Op(kind, [], []))
    assert list(resolver_methods(Model([net.graph])).values()) == [method]


def test_a_custom_op_does_not_hide_the_builtin_of_its_name(tmp_path):
    tflite_post.export(model(custom="RELU6"), tmp_path / "model.cc")
    header = (tmp_path / "model.h").read_text()
    assert "AddRelu6()" in header
    assert "your own kernel for RELU6" in header
    assert "g_model_op_count = 4" in header


def test_a_missing_kernel_is_named_in_plain_text(tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(model(custom=HOSTILE))
    assert main(["export", str(path), "-o", str(tmp_path / "model.cc")]) == 0
    _, note = capsys.readouterr().out.splitlines()
    assert note.isprintable()
    assert "no kernel" in note


@pytest.mark.parametrize("stem", ["2 fast-model.v1", "mod\u00e8le", "{name}", "int"])
def test_an_odd_file_name_still_compiles(tmp_path, stem):
    tflite_post.export(model(), tmp_path / f"{stem}.cc")
    compile_in(tmp_path, "g++", "-fsyntax-only", f"{stem}.cc")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("model.h", None),
        ('a"b.cc', None),
        ("a\n#error.cc", None),
        ("model.cc", "a;b"),
        ("model.cc", "2d"),
        ("model.cc", "int"),
        ("model.cc", "class"),
    ],
)
def test_a_name_that_would_not_compile_is_refused(tmp_path, file, name):
    with pytest.raises(tflite_post.UsageError):
        tflite_post.export(model(), tmp_path / file, name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ["int mine(void);\n", ""])
def test_a_header_of_the_user_is_not_overwritten(tmp_path, text):
    (header := tmp_path / "model.h").write_text(text)
    with pytest.raises(tflite_post.RequestError, match=r"model\.h is not a header that export"):
        tflite_post.export(model(), tmp_path / "model.cc")
    assert (list(tmp_path.iterdir()), header.read_text()) == ([header], text)


@pytest.mark.parametrize("name", ["model.h", "model.cc"])
def test_neither_file_is_written_if_one_cannot_be(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    with pytest.raises(tflite_post.RequestError, match="it is a folder"):
        tflite_post.export(model(), tmp_path / "model.cc")
    assert list(tmp_path.iterdir()) == [folder]


def test_its_own_header_is_replaced(tmp_path):
    for name in ("first", "second"):
        tflite_post.export(model(), tmp_path / "model.cc", name=name)
        assert f"{name}_len" in (tmp_path / "model.h").read_text()
