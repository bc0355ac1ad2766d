"""The errors that users see. Each message names the cause and the way out."""

from collections.abc import Iterable


class Error(Exception):
    """The base of every error that tflite_post raises on purpose."""

    exit_status = 1


class ModelError(Error):
    """The file is not a model that we can read."""

    exit_status = 2


class UsageError(Error):
    """An option or argument makes no sense, whatever the model."""

    exit_status = 2


class RequestError(Error):
    """This model cannot be given what was asked for."""


class MismatchError(Error):
    """The result does not compute what the original does. `report` says where."""

    def __init__(self, message: str, report: object = None) -> None:
        super().__init__(message)
        self.report = report


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choices nearest to a misspelt name."""
    import difflib

    known = [choice for choice in dict.fromkeys(choices) if choice]
    containing = [choice for choice in known if name.lower() in choice.lower()]
    nearest = difflib.get_close_matches(name, known) or containing[:3]
    nearest = nearest or difflib.get_close_matches(name, known, cutoff=0)
    return f"Nearest: {', '.join(map(repr, nearest))}." if nearest else "There are none."


def printable(text: str) -> str:
    """Names come from models, and must not steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
