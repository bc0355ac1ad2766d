import inspect
import re
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.format.objects import members
from tests.nets import Net
from tflite_post import ModelError
from tflite_post.format import layouts, leaves, read
from tflite_post.ir import DType

LAYOUTS = [value for value in vars(layouts).values() if isinstance(value, layouts.Layout)]
BOUND = [(layout.table, layout) for layout in LAYOUTS if hasattr(schema, layout.table)]
BOUND.append(("MultiAxisQuantization", layouts.BLOCKWISE_QUANTIZATION))
CODES = {"Bool": "B", "Int8": "b", "Uint8": "B", "Int32": "i", "Uint32": "I", "Uint64": "Q"}
SYNONYMS = {"quantizeddimensions": "blockshape"}


@pytest.mark.parametrize(("table", "layout"), BOUND, ids=[table for table, _ in BOUND])
def test_a_layout_has_the_slots_of_the_bindings(table, layout):
    theirs = {}
    for function in (f for name, f in vars(schema).items() if name.startswith(f"{table}Add")):
        source = inspect.getsource(function)
        kind, slot, default = re.search(r"Prepend(\w+)Slot\((\d+), .*, (\S+)\)", source).groups()
        name = function.__name__.removeprefix(f"{table}Add").lower()
        code = None if kind == "UOffsetTRelative" else CODES[kind]
        theirs[int(slot)] = (SYNONYMS.get(name, name), code, int(default))
    ours = {
        slot: (name.replace("_", ""), None if layout.is_ref[slot] else code, layout.defaults[slot])
        for slot, (name, code) in enumerate(zip(layout.names, layout.codes, strict=True))
        if name != "deprecated_tag"
    }
    assert ours == theirs


@pytest.mark.parametrize("older", ["our layouts", "the bindings"])
def test_an_option_is_refused_unless_both_layouts_and_bindings_know_it(older, monkeypatch):
    net = Net()
    content = net.bytes(net.softmax(net.x, beta=2.0))
    assert next(read(content).ops()).options["beta"] == 2
    monkeypatch.setattr(leaves, "_layout", leaves._layout.__wrapped__)  # past the cache
    if older == "our layouts":
        monkeypatch.delitem(leaves.FIELDS, "SoftmaxOptions")
    else:
        monkeypatch.setattr(leaves, "_field_names", lambda table: {})
    with pytest.raises(ModelError, match="a field of SoftmaxOptions"):
        read(content)


def test_enums_have_the_numbers_of_the_bindings():
    assert {dtype.name: dtype.value for dtype in DType} == members(schema.TensorType)
    assert members(schema.QuantizationDetails) == {
        "CustomQuantization": layouts.CUSTOM_SCHEME,
        "BlockwiseQuantization": layouts.BLOCKWISE_SCHEME,
        "MultiAxisQuantization": layouts.MULTI_AXIS_SCHEME,
    }


def test_the_other_layouts_are_those_of_the_metadata_schema():
    lines = (Path(__file__).parents[2] / "schemas/metadata.tsv").read_text().splitlines()
    _, *rows = (line.split("\t") for line in lines if not line.startswith("#"))
    assert [(table, field, kind != "ubyte") for table, field, kind, _ in rows] == [
        (layout.table, name, is_ref)
        for layout in LAYOUTS
        if not hasattr(schema, layout.table)
        for name, is_ref in zip(layout.names, layout.is_ref, strict=True)
    ]
