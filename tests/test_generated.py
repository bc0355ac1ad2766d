import pytest

from scripts.generate import GENERATED, ROOT


@pytest.mark.parametrize("path", GENERATED)
def test_generated_file_is_up_to_date(path):
    written = (ROOT / path).read_text(encoding="utf-8")
    assert written == GENERATED[path](), "run scripts/generate.py"
