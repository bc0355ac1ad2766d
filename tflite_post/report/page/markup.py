"""HTML in which every `str` is text. Only `tag` makes markup, so no name can become any."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from tflite_post.errors import printable
from tflite_post.report.page.style import STYLE

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
_LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Markup:
    source: str


Content: TypeAlias = "Markup | str | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` may have classes after it, as in `td.number`. They are never a model's words."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    listed = "".join(
        f' {key.replace("_", "-")}="{escape(str(v))}"' for key, v in attributes.items()
    )
    return Markup(f"<{name}{listed}>" + f"{_source(content)}</{name}>" * (name != "meta"))


def document(title: str, *body: Content) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(STYLE)),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', body), lang='en').source}\n"


def clipped(text: str, most: int) -> str:
    """Both ends stay, since names often differ only in their last characters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    return _text(content) if isinstance(content, str) else "".join(map(_source, content or ()))


def _text(text: str) -> str:
    return escape(printable(clipped(text, _LONGEST_TEXT)))
