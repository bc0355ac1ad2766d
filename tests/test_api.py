import inspect
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tflite

import tflite_post
from tests import oracle
from tests.nets import Net
from tests.runtime.troubles import healthy

MODEL = healthy()


def test_every_form_of_model_gives_the_same_bytes(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(MODEL)
    forms = [bytearray(MODEL), memoryview(MODEL), path, str(path), tflite.Model.GetRootAs(MODEL)]
    expected = bytes(tflite_post.optimize(MODEL))
    assert "RELU" not in oracle.op_names(expected)
    assert {bytes(tflite_post.optimize(form)) for form in forms} == {expected}


def test_a_result_does_not_follow_the_buffer_that_it_came_from():
    buffer = bytearray(MODEL)
    result = tflite_post.optimize(buffer)
    buffer[:] = bytes(len(buffer))
    assert bytes(result) == bytes(tflite_post.optimize(MODEL))


@pytest.mark.parametrize(
    "given", ["UINT8", np.uint8, np.dtype("uint8"), ["in0=uint8"], {"input0": np.uint8}], ids=str
)
def test_takes_types_in_any_form(given):
    result = tflite_post.optimize(MODEL, input_type=given)
    assert oracle.interpreter(result).get_input_details()[0]["dtype"] is np.uint8


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (42, {}, tflite_post.UsageError, "bytes, a path or a tflite.Model, not int"),
        (b"", {}, tflite_post.ModelError, "empty"),
        ("absent.tflite", {}, tflite_post.ModelError, "absent.tflite: cannot be read"),
        (MODEL, {"input_type": np.float64}, tflite_post.UsageError, "not 'float64'"),
        (MODEL, {"input_type": ["int8", "uint8"]}, tflite_post.UsageError, "two values"),
        (MODEL, {"rename": ["a=b", "a=c"]}, tflite_post.UsageError, "two values for 'a'"),
        (MODEL, {"input_shape": ["a=1", "a=2"]}, tflite_post.UsageError, "two values for 'a'"),
        (MODEL, {"input_shape": "a=1,2,a=1,3"}, tflite_post.UsageError, "two values for 'a'"),
        (MODEL, {"outputs": ""}, tflite_post.UsageError, "--outputs takes names"),
        (MODEL, {"outputs": [0]}, tflite_post.UsageError, "--outputs takes names"),
        (MODEL, {"input_type": {0: "int8"}}, tflite_post.UsageError, "by names, not by 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_their_cause(model, options, error, message):
    with pytest.raises(error, match=message):
        tflite_post.optimize(model, **options)


def test_commas_part_several_assignments():
    result = tflite_post.optimize(MODEL, rename="in0=a,b,out0=c")
    (signature,) = oracle.interpreter(result).get_signature_list().values()
    assert signature == {"inputs": ["a,b"], "outputs": ["c"]}


def test_a_report_prints_as_json_on_request():
    report = tflite_post.optimize(MODEL, json=True).report
    assert json.loads(str(report)) == report.to_dict()


def test_threads_each_get_their_own_answer():
    def model(seed):
        net = Net(seed=seed)
        return net.bytes(net.conv(net.x))

    seeds = [0, 1, 1, 0, 2, 0]
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda seed: bool(tflite_post.compare(model(0), model(seed))), seeds)
    assert list(found) == [seed == 0 for seed in seeds]


SCRIPT = """
import os, sys, tflite_post
def report():
    print(tflite_post.optimize(sys.argv[1]).report.check.verdict, flush=True)
report()
if not os.fork():
    report()
    sys.exit()
os.wait()
report()
"""


def test_an_unguarded_script_may_fork_and_ends_without_a_warning(tmp_path, pytestconfig):
    (tmp_path / "model.tflite").write_bytes(MODEL)
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "-W", "always::ResourceWarning", "script.py", "model.tflite"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(pytestconfig.rootpath)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "identical\n" * 3, "")


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("options", [{}, {"min_arena": True, "explain": True, "json": True}])
def test_a_result_can_be_pickled(tmp_path, options):
    result = tflite_post.optimize(MODEL, **options)
    copy = pickled(result)
    copy.save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == bytes(copy) == bytes(result)
    assert (str(copy), copy.report.to_dict()) == (str(result), result.report.to_dict())


def test_reports_and_errors_can_be_pickled():
    first, second = (net.bytes(net.conv(net.x)) for net in (Net(seed=0), Net(seed=1)))
    for report in (tflite_post.compare(first, second), tflite_post.inspect(MODEL, tensors=True)):
        assert (str(pickled(report)), bool(pickled(report))) == (str(report), bool(report))
    report = tflite_post.optimize(MODEL).report
    error = pickled(tflite_post.MismatchError("it differs", report))
    assert (str(error), error.report.to_dict()) == ("it differs", report.to_dict())


CALLS = {
    "optimize": lambda **keywords: tflite_post.optimize(MODEL, **keywords),
    "compare": lambda **keywords: tflite_post.compare(MODEL, MODEL, **keywords),
    "inspect": lambda **keywords: tflite_post.inspect(MODEL, **keywords),
    "export": lambda **keywords: tflite_post.export(MODEL, **{"output": "model.cc"} | keywords),
}
KEYWORDS = {
    function: [
        name
        for name in inspect.signature(getattr(tflite_post, function)).parameters
        if name not in ("model", "a", "b")
    ]
    for function in CALLS
}


@pytest.mark.parametrize("function", CALLS)
def test_no_keyword_takes_just_anything(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in KEYWORDS[function]:
        with pytest.raises(tflite_post.UsageError, match=name.replace("_", ".")):
            CALLS[function](**{name: object()})


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rtol": "0.1"}, "rtol takes a number, not '0.1'"),
        ({"lossy": "false"}, "lossy takes True or False, not 'false'"),
        ({"steps": 1.5}, "steps takes an integer"),
        ({"timeout": True}, "timeout takes a number"),
        ({"validate": None}, "validate takes True or False"),
        ({"rules": ["pad_into_conv"]}, "rules takes a list of Rule"),
        ({"html": True}, "html takes text or a path"),
    ],
)
def test_a_wrong_type_is_named(keywords, message):
    with pytest.raises(tflite_post.UsageError, match=message):
        tflite_post.optimize(MODEL, **keywords)


def test_numpy_scalars_and_integers_for_floats_are_taken():
    numbers = {"rtol": np.float32(0.5), "atol": 1, "steps": np.int64(2), "max_arena": np.int32(1e6)}
    report = tflite_post.optimize(MODEL, explain=np.True_, skip={"layout"}, **numbers).report
    assert json.loads(report.to_json())["check"]["verdict"] == "identical"
    assert tflite_post.inspect(MODEL, tensors=np.True_).tensors
