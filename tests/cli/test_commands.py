"""The command, called in this process."""

import json
import shlex
from pathlib import Path

import pytest

from tests import oracle
from tests.nets import Net
from tests.runtime.troubles import healthy
from tflite_post.cli import main
from tflite_post.passes.simplify import RULES


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("in/a.tflite").write_bytes(healthy())
    Path("in/bad.tflite").write_text("no model")
    net = Net()
    net.x.name = "\x1b[2J\x07\x9b\n"
    Path("in/odd\x1b[2J.tflite").write_bytes(net.bytes(net.conv(net.x)))
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


@pytest.mark.parametrize(
    ("out", "path"), [("b", "b"), ("in/a.tflite", "in/a.tflite"), (".", "a.tflite")]
)
def test_writes_to_a_file_the_model_itself_or_a_folder(command, out, path):
    status, report, errors = command(f"optimize in/a.tflite -o {out} --strip-io")
    assert (status, errors) == (0, "")
    assert "float32 -> int8" in report
    assert "scale 0.0500000007, zero point 0" in report
    assert "QUANTIZE" not in oracle.op_names(Path(path).read_bytes())


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("optimize in/a.tflite", 2, "--output"),
        ("optimize in/a.tflite -o out.bin --html out.bin", 2, "the same file"),
        ("optimize in -o outs --html page.html", 2, "the page of one model"),
        ("optimize in/a.tflite -o out --strip", 2, "unrecognized arguments: --strip"),
        ("optimize in/a.tflite -o out --input-type int4", 2, "not 'int4'"),
        ("optimize in/a.tflite -o out --data absent.npz", 2, "absent.npz"),
        ("optimize in/bad.tflite -o out", 2, "in/bad.tflite: "),
        ("optimize absent -o out", 2, "absent: cannot be read"),
        ("optimize in/a.tflite -o out --output-type out0=int8", 1, "cannot become int8"),
        ("optimize in/a.tflite -o absent/out --outputs absent", 1, "cannot write absent/out"),
        ("optimize in -o new --skip absent", 2, "there is no rule 'absent'"),
        ("optimize in -o out", 1, "cannot make the folder out"),
        ("optimize in in/a.tflite -o new", 2, "would overwrite each other"),
        ("optimize . -o new", 2, "there is no .tflite file in ."),
        ("compare in/a.tflite in/bad.tflite", 2, "in/bad.tflite: "),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(command, line, status, message):
    Path("out").write_text("as it was")
    found, report, errors = command(line)
    assert (found, report, errors.count("\n")) == (status, "", 1)
    assert errors.startswith("error: ")
    assert message in errors
    assert sorted(path.name for path in Path().iterdir()) == ["in", "out"]
    assert Path("out").read_text() == "as it was"


def test_compare_tells_by_its_status(command):
    report = json.loads(command("optimize in/a.tflite -o b --json")[1])
    assert report["after"]["bytes"] == Path("b").stat().st_size
    for other, expected in [("b", (0, "identical")), ("in/odd\x1b[2J.tflite", (1, "different"))]:
        status, report, _ = command(f"compare in/a.tflite {other} --json")
        assert (status, json.loads(report)["verdict"]) == expected


@pytest.mark.parametrize("flags", ["", "--json"])
def test_lists_every_rule(command, flags):
    status, listing, _ = command(f"rules {flags}")
    assert status == 0
    assert all(rule.name in listing for rule in RULES)


def test_a_batch_goes_on_past_a_bad_file_and_tells_of_new_types(command):
    status, report, _ = command("optimize in -o out --strip-io")
    assert status == 2
    assert sorted(path.name[:3] for path in Path("out").iterdir()) == ["a.t", "odd"]
    assert "failed  in/bad.tflite: " in report
    assert "The input 'input0' is now int8, scale 0.0500000007, zero point 0." in report
    assert "There is nothing to strip" in report
    assert report.splitlines()[-1].startswith("2 written, 1 failed: ")


def test_a_batch_prints_json_in_the_order_given(command):
    report = command("optimize in/bad.tflite in/a.tflite -o out --json --no-validate")[1]
    found = [(entry["model"], entry["status"]) for entry in json.loads(report)["models"]]
    assert found == [("in/bad.tflite", 2), ("in/a.tflite", 0)]


@pytest.mark.parametrize(
    "line",
    [
        "optimize ODD -o out --explain",
        "optimize ODD -o out --json",
        "optimize ODD -o out --input-type int8",
        "optimize ODD -o out --input-type x=int8",
        "optimize ODD in/bad.tflite -o out --input-type int8",
        "compare ODD in/a.tflite",
        "rules ODD",
    ],
)
def test_control_characters_never_reach_the_terminal(command, line):
    text = "".join(command(line.replace("ODD", "in/odd\x1b[2J.tflite"))[1:])
    assert text.strip()
    assert text.replace("\n", "").isprintable()


def test_a_folder_includes_the_suffix_in_any_case(command):
    names = ["a.TFLITE", "b.TfLite", "c.tflite"]
    Path("mixed").mkdir()
    for name in (*names, "d.tflite.old"):
        Path("mixed", name).write_bytes(healthy())
    assert command("optimize mixed -o out --no-validate")[0] == 0
    assert sorted(path.name for path in Path("out").iterdir()) == names
