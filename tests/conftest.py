import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("tests.nets", "tests.oracle")


def pytest_addoption(parser):
    parser.addoption("--samples", type=Path, help="a folder that has models/ and cases/")


def pytest_generate_tests(metafunc):
    """`model_path` is each public model, and `case` each row of `cases/patterns.tsv`."""
    folder = metafunc.config.getoption("--samples")
    if "model_path" in metafunc.fixturenames:
        paths = sorted(folder.glob("models/*.tflite")) if folder else []
        metafunc.parametrize("model_path", paths, ids=[path.stem[:32] for path in paths])
    if "case" in metafunc.fixturenames:
        text = (folder / "cases/patterns.tsv").read_text() if folder else ""
        rows = [line.split("\t") for line in text.splitlines()[1:]]
        cases = [(folder / "cases" / name, *rest) for name, *rest in rows]
        metafunc.parametrize("case", cases, ids=[row[0] for row in rows])


@pytest.fixture
def samples(request):
    return request.config.getoption("--samples") or pytest.skip("needs --samples")
