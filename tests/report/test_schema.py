"""What the commands print with --json is what the schema describes."""

import json
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from tests.nets import Net
from tflite_post.cli import main

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas/report.schema.json").read_text())


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("float", 0), ("other", 1)):
        net = Net(seed=seed)
        y = net.fc(net.reshape(net.mul(net.conv(net.x), [0.3, 0.7, 1.1, 1.3]), [1, 64]))
        Path(f"{name}.tflite").write_bytes(net.bytes(y, signature=True))
    net = Net()
    y = net.conv(net.quantize(net.x))
    Path("int8.tflite").write_bytes(net.bytes(net.relu(y), net.sign(net.dequantize(y))))
    net = Net("int8")
    Path("micro.tflite").write_bytes(net.bytes(net.conv(net.conv(net.x))))
    net = Net()
    Path("swish.tflite").write_bytes(net.bytes(net.hard_swish(net.x)))
    Path("empty.tflite").touch()
    np.save("samples.npy", net.normal(3, 6, 6, 4))


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from objects_in(member)


@pytest.mark.parametrize(
    ("command", "status", "kind", "filled"),
    [
        ("optimize float.tflite -o out", 0, "optimize", "rules stretch_errors output_errors"),
        ("optimize float.tflite -o out --data samples.npy", 0, "optimize", "top1_agreement"),
        ("optimize swish.tflite -o out --runtime 1.14 --rtol 0", 1, "optimize", "faults"),
        ("optimize int8.tflite -o out --explain --no-validate", 0, "optimize", "declined scale"),
        ("optimize micro.tflite -o out --min-arena", 0, "optimize", "arena"),
        ("optimize micro.tflite empty.tflite -o out", 2, "batch", "report error"),
        ("compare float.tflite float.tflite", 0, "compare", "checked"),
        ("compare float.tflite other.tflite", 1, "compare", "faults"),
        ("compare float.tflite int8.tflite", 1, "compare", "faults"),
        ("inspect float.tflite", 0, "inspect", "signatures keys advice"),
        ("inspect int8.tflite --tensors --runtime 2.3", 0, "inspect", "tensors float_islands"),
        ("rules", 0, "rules", "family"),
    ],
)
def test_output_fits_the_schema_and_nothing_more_does(capsys, command, status, kind, filled):
    assert main([*command.split(), "--json"]) == status
    printed = json.loads(capsys.readouterr().out)

    Draft202012Validator(SCHEMA).validate(printed)
    own = Draft202012Validator({"$defs": SCHEMA["$defs"], "$ref": f"#/$defs/{kind}"})
    own.validate(printed)
    objects = list(objects_in(printed))
    assert set(filled.split()) <= {key for found in objects for key in found if found[key]}
    for found in {tuple(found): found for found in objects}.values():
        found["unknown"] = "field"
        assert not own.is_valid(printed)
        del found["unknown"]


def test_every_field_is_described_and_required():
    Draft202012Validator.check_schema(SCHEMA)
    for described in (found for found in objects_in(SCHEMA) if "properties" in found):
        assert described["required"] == list(described["properties"])
        assert all("description" in field for field in described["properties"].values())
