"""The commands and their arguments. The flags come from `options`."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Iterable, Sequence
from dataclasses import Field, fields
from typing import Any, NoReturn

from tflite_post import __version__
from tflite_post.errors import printable
from tflite_post.options import CompareOptions, ExportOptions, InspectOptions, OptimizeOptions


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Flags that are not given stay out, so that defaults live in the API alone.
        super().__init__(argument_default=SUPPRESS, allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)}. See `{self.prog} --help`.\n")


def parse(arguments: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    keywords = vars(parser().parse_args(arguments))
    return keywords.pop("command"), keywords


def parser() -> ArgumentParser:
    root = _Parser(
        prog="tflite-post",
        description="Rewrites a TensorFlow Lite model for its device, and checks the result.",
        epilog="Exit status: 0 done; 1 the models differ, or the request cannot be met; "
        "2 bad usage or an unreadable file.",
    )
    root.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = root.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for define, options in _COMMANDS.items():
        summary = define.__doc__
        command = commands.add_parser(define.__name__[1:], help=summary, description=summary)
        define(command)
        _add_flags(command, fields(options) if options else ())
    return root


def _add_flags(command: ArgumentParser, options: Iterable[Field[Any]]) -> None:
    groups: dict[tuple[str, ...], Any] = {(): command}
    for option in (option for option in options if option.metadata):
        group, help, metavar = option.metadata.values()
        declared = str(option.type).removesuffix(" | None")
        settings: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
        if declared in ("Names", "ByName"):
            settings["action"], help = "append", f"{help}; repeatable"
        elif declared in _NUMBERS:
            settings["type"] = _NUMBERS[declared]
        if group not in groups:
            groups[group] = command.add_argument_group(*group)
        flag = f"--{option.name.replace('_', '-')}"
        groups[group].add_argument(flag, help=help.replace("%", "%%"), **settings)


def _optimize(command: ArgumentParser) -> None:
    """Rewrite a model, check it, and write it."""
    command.add_argument(
        "models", nargs="+", metavar="MODEL", help="a .tflite file, or a folder of them"
    )
    _add_output(command, "the file to write; a folder for several models")


def _compare(command: ArgumentParser) -> None:
    """Check whether two models compute the same."""
    command.add_argument("a", metavar="A", help="the model to trust")
    command.add_argument("b", metavar="B", help="the model to check")


def _inspect(command: ArgumentParser) -> None:
    """Describe a model, and say which options would help it."""
    command.add_argument("model", metavar="MODEL")


def _export(command: ArgumentParser) -> None:
    """Write a model as a C array, with a header that has its op resolver."""
    command.add_argument("model", metavar="MODEL")
    _add_output(command, "a .cc, .cpp or .c file; the .h goes beside it")


def _rules(command: ArgumentParser) -> None:
    """List the rules."""
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_output(command: ArgumentParser, help: str) -> None:
    command.add_argument("-o", "--output", required=True, metavar="OUT", help=help)


_NUMBERS = {"int": int, "float": float}
_COMMANDS = {
    _optimize: OptimizeOptions,
    _compare: CompareOptions,
    _inspect: InspectOptions,
    _export: ExportOptions,
    _rules: None,
}
