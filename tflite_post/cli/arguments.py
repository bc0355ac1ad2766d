"""The flags. Each one's `dest` is the keyword argument that it stands for."""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Sequence

from tflite_post import __version__
from tflite_post.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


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
    for define in (_optimize, _compare, _rules):
        summary = define.__doc__
        command = commands.add_parser(define.__name__[1:], help=summary, description=summary)
        define(command)
        command.add_argument("--json", action="store_true", help="print JSON")
    return root


def _optimize(command: ArgumentParser) -> None:
    """Rewrite a model, check it, and write it."""
    command.add_argument(
        "models", nargs="+", metavar="MODEL", help="a .tflite file, or a folder of them"
    )
    command.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="the file to write; a folder for several models",
    )

    add = command.add_argument_group(
        "inputs and outputs", "A NAME is a tensor's name or its signature key."
    ).add_argument
    add(
        "--strip-io",
        action="store_true",
        help="take and return the integer types that the model computes in",
    )
    for side in ("input", "output"):
        add(
            f"--{side}-type",
            action="append",
            metavar="[NAME=]TYPE",
            help=f"float32, int8, uint8 or int16, for one {side} or all; repeatable",
        )

    add("--strip-lce-dequantize", action="store_true", help="return a Larq model's packed bits")

    add = command.add_argument_group("rewriting").add_argument
    add(
        "--target",
        metavar="NAME",
        help="portable (the default: runs wherever it ran), litert or micro",
    )
    add(
        "--lossy",
        action="store_true",
        help="allow rules that round quantized or float16 values anew",
    )
    add(
        "--only",
        action="append",
        metavar="RULE",
        help="use only these rules or families; repeatable",
    )
    add(
        "--skip",
        action="append",
        metavar="RULE",
        help="leave out these rules or families; repeatable",
    )
    add("--explain", action="store_true", help="say why each declined rewrite did not happen")
    add("--strip-names", action="store_true", help="drop inner tensor names and debug data")

    add = _check_flags(command)
    add("--no-validate", action="store_true", help="write the result without checking it")


def _compare(command: ArgumentParser) -> None:
    """Check whether two models compute the same."""
    command.add_argument("a", metavar="A", help="the model to trust")
    command.add_argument("b", metavar="B", help="the model to check")
    _check_flags(command)("--lossy", action="store_true", help="use the tolerance of lossy rules")


def _rules(command: ArgumentParser) -> None:
    """List the rules."""


def _check_flags(command: ArgumentParser) -> Any:
    add = command.add_argument_group("the check").add_argument
    add("--data", metavar="SAMPLES", help="a .npz or .npy file of inputs, in place of seeded noise")
    add("--rtol", type=float, metavar="X", help="allowed error, as a share of a tensor's peak")
    add("--atol", type=float, metavar="X", help="allowed absolute error, on top of that")
    add("--steps", type=int, metavar="N", help="allowed error of a quantized tensor, in steps")
    add("--interpreter", metavar="NAME", help="litert (the default) or tensorflow")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for one run; by default it grows with the model",
    )
    return add
