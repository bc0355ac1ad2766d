"""The page that --html writes, as a parser and as a browser read it."""

import io
import os
import re
import shutil
import subprocess
import sys
import zipfile
from html.parser import HTMLParser

import pytest

import tflite_post
from tests.nets import Net
from tests.validate import models
from tests.validate.test_wrong_rules import applying, to_relu, wrong
from tflite_post.cli import main
from tflite_post.format import write
from tflite_post.ir import Buffer, Op
from tflite_post.ir.op import CUSTOM
from tflite_post.report.page.charts import memory_chart
from tflite_post.report.summary import MemoryCurve

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "\"'></title></style><script>document.body.remove()</script><img src=x>&lt;"
NAMED = ("input", "inner", "custom", "signature", "key", "metadata", "member")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.words = [], []
        self.feed(source)
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.words.append(data)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "page.html"


def rounding_model():
    """One MUL folds into a convolution, and the RELU is declined."""
    net = Net()
    y = net.mul(net.conv(net.x), [0.3, 0.7, 1.1, 1.3])
    z = net.conv(y)
    return net.bytes(z, net.relu(z))


def pages_with_markup(folder):
    """Of `inspect` and `optimize`, each with the names that it shows."""
    net = Net()
    y = net.mul(net.conv(net.x), [0.3, 0.7, 1.1, 1.3])
    net.x.name, y.name = f"input{MARKUP}\udcff\x1b", f"inner{MARKUP}"
    net.graph.add(Op(f"{CUSTOM}custom{MARKUP}", [y], [z := y.like(y.shape)]))
    model = net.model(z, signature=True)
    model.signatures[0].key = f"signature{MARKUP}"
    model.signatures[0].inputs = {f"key{MARKUP}": net.x}
    model.metadata.append((f"metadata{MARKUP}", Buffer(b"1")))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr(f"member{MARKUP}", "")
    model.archive = archive.getvalue()
    (source := folder / "model.tflite").write_bytes(bytes(write(model)))

    tflite_post.inspect(source, tensors=True, html=folder / "inspect.html")
    tflite_post.optimize(source, html=folder / "optimize.html")
    return {folder / "inspect.html": NAMED, folder / "optimize.html": (*NAMED[:3], "key")}


def rendered(path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--dump-dom",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [f"--user-data-dir={path}.profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [CHROMIUM, *flags, path.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(lambda path: path.read_text("utf-8"), id="parser"),
        pytest.param(rendered, marks=pytest.mark.skipif(not CHROMIUM, reason="needs chromium")),
    ],
)
def test_names_stay_text_and_nothing_is_loaded(tmp_path, load):
    for path, names in pages_with_markup(tmp_path).items():
        page = Page(load(path))
        assert [name for name in names if f"{name}{MARKUP}" not in page.text] == []
        assert f"input{MARKUP}\\udcff\\x1b" in page.text
        tags = {name for name, _ in page.elements}
        assert "svg" in tags
        assert not tags & {"script", "img", "link"}
        assert not any({"src", "href"} & {*attributes} for _, attributes in page.elements)
        (policy,) = (a["content"] for _, a in page.elements if "http-equiv" in a)
        assert policy.startswith("default-src 'none'")


def test_a_page_of_optimize_has_each_part_even_without_explain(path):
    report = tflite_post.optimize(rounding_model(), html=path).report
    (gap,), (rule, site, reason) = report.check.gaps, report.declined[0]
    facts = [
        "check within tolerance",
        "ops 4 3 -25.0%",
        "float32 constants 1,200 1,184",
        "before : 832 bytes at the peak, op 1 of 4",
        "after : 832 bytes at the peak, op 1 of 3",
        f"{gap.tensor} {gap.error:.2e}",
        f"{rule} : {reason}",
        site,
        *report.check.checked,
    ]
    text = Page(path.read_text("utf-8")).text
    assert [fact for fact in facts if fact not in text] == []
    assert "failed" not in text


def test_a_page_says_that_the_check_failed_or_was_not_run(path):
    with pytest.raises(tflite_post.MismatchError) as caught:
        applying(models.plain(lambda net, x: net.abs(x)), wrong("ABS", to_relu), html=path)
    fault = caught.value.report.check.faults[0]
    assert f"no model was written {fault}" in Page(path.read_text("utf-8")).text

    tflite_post.optimize(rounding_model(), no_validate=True, html=path)
    assert "check not run" in Page(path.read_text("utf-8")).text


def test_a_page_does_not_grow_with_the_model(path):
    net = Net()
    y = net.x
    for _ in range(3000):
        y = net.sin(y)
        y.name *= 50
    tflite_post.inspect(net.bytes(y), tensors=True, html=path)
    assert path.stat().st_size < 100_000
    assert "2,801 more" in path.read_text("utf-8")


def test_a_curve_of_many_ops_spans_the_plot_and_keeps_its_one_peak():
    live = [1024] * 50_000
    live[12_345] = 4096
    source = memory_chart({"live": [MemoryCurve("", live, 4096)]}).source
    outline = Page(source).elements[-4][1]["d"]
    assert len(source) < 12_000
    assert re.fullmatch(
        r"M0 200(V150\.0H[\d.]+)+V0\.0H149\.0(V150\.0H[\d.]+)+(?<=600\.0)V200", outline
    )


@pytest.mark.parametrize(
    ("html", "status", "message"),
    [
        ("model.bin", 2, "place of the model"),
        ("link.html", 2, "place of the model"),
        ("other.tflite", 2, "place of the model"),
        ("absent/page.html", 1, "cannot write absent/page.html"),
        (".", 1, "cannot write ."),
    ],
)
def test_a_bad_path_is_an_error_that_changes_no_file(
    tmp_path, monkeypatch, capsys, html, status, message
):
    monkeypatch.chdir(tmp_path)
    (model := tmp_path / "model.bin").write_bytes(rounding_model())
    (tmp_path / "link.html").symlink_to(model)
    impossible = ["--outputs", "absent"]  # which would be found only in the course of the work
    command = ["optimize", "model.bin", "-o", "out.tflite", *impossible, "--html", html]
    assert main(command) == status
    assert message in capsys.readouterr().err
    assert model.read_bytes() == rounding_model()
    assert sorted(os.listdir()) == ["link.html", "model.bin"]


def test_a_run_without_a_page_imports_none_of_it():
    script = """import sys, tflite_post
print(tflite_post.optimize(sys.stdin.buffer.read(), no_validate=True))
assert not {"html", "tflite_post.report.page"} & {*sys.modules}"""
    subprocess.run([sys.executable, "-c", script], input=rounding_model(), check=True)
