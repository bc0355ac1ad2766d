import os
from contextlib import closing
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
pytest.register_assert_rewrite("tests.nets", "tests.oracle", "tests.rules.examples")


def pytest_addoption(parser):
    parser.addoption("--samples", type=Path, help="a folder that has models/ and cases/")
    parser.addoption("--complete", action="store_true", help="fail a test that lacks a dependency")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failing_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failing_if_skipped((yield), collector.config)


def _failing_if_skipped(report, config):
    if report.skipped and config.getoption("--complete"):
        report.outcome, report.longrepr = "failed", f"It may not skip: {report.longrepr}"
    return report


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


@pytest.fixture(scope="session")
def gpu():
    from tests.devices import Accelerator

    with closing(Accelerator()) as device:
        yield device


@pytest.fixture(scope="session")
def classic_gpu():
    from tests.devices import ClassicDelegate

    with closing(ClassicDelegate()) as device:
        yield device


@pytest.fixture(params=["m4-checks", "m55"])
def cortex_m(request, samples):
    from tests.devices import CortexM

    return CortexM(samples, request.param)


@pytest.fixture
def no_devices():
    from tests.nets import without_devices

    with without_devices():
        yield
