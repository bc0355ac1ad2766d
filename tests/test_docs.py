"""The manual's examples run, and its links lead somewhere.

Blocks marked `sh` or `python` are run. Those that set up an environment are marked `shell`.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from scripts.generate import ROOT
from tflite_post.cli.arguments import parser
from tflite_post.passes.simplify import RULES

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = ["README.md", "docs/recipes.md", "docs/reference.md", "docs/writing-a-rule.md"]
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
COMMAND = f'tflite-post() {{ {shlex.quote(sys.executable)} -m tflite_post "$@"; }}\n'


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    make_model = [sys.executable, ROOT / "scripts/example_model.py", "model.tflite"]
    subprocess.run(make_model, env=environment, check=True)
    np.save("samples.npy", np.random.default_rng(0).random((8, 32, 32, 3), np.float32))

    blocks = [block for block in BLOCK.findall(text_of(page)) if block[0] in ("sh", "python")]
    assert blocks
    names = {"__name__": "example"}
    for language, code in blocks:
        if language == "sh":
            subprocess.run(["bash", "-ec", COMMAND + code], env=environment, check=True)
        else:
            exec(compile(textwrap.dedent(code), page, "exec"), names)
    for name, test in names.items():
        if name.startswith("test_"):
            test()


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    def resolves(path, anchor):
        target = (ROOT / page).parent / path if path else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    prose = re.sub("`.*?`", "", BLOCK.sub("", text_of(page)))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    assert [link for link in links if not resolves(*link)] == []


def test_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"({page})" not in text_of("README.md")] == []


def test_counterparts_of_other_tools_exist():
    mapping = text_of("docs/rules.md").split("## Coming from")[1]
    ours = " ".join(row.split("|")[2] for row in mapping.splitlines() if row.startswith("|"))
    (chooser,) = (action for action in parser()._actions if action.dest == "command")
    known = {rule.name for rule in RULES} | set(chooser.choices["optimize"]._option_string_actions)
    assert set(re.findall(r"`([\w-]+)", ours)) - known == set()
