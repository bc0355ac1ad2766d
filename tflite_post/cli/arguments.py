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
    for define in (_optimize, _compare, _inspect, _export, _rules):
        summary = define.__doc__
        command = commands.add_parser(define.__name__[1:], help=summary, description=summary)
        define(command)
        if define is not _export:
            command.add_argument("--json", action="store_true", help="print JSON")
        if define in (_optimize, _inspect):
            command.add_argument("--html", metavar="FILE", help="also write the report as a page")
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

    add("--batch", type=int, metavar="N", help="make the batch static")
    add(
        "--input-shape",
        action="append",
        metavar="[NAME=]1,96,96,3",
        help="pin an input's shape; -1 keeps a dynamic size; repeatable",
    )
    add("--signature", metavar="KEY", help="keep this signature alone")
    for side in ("inputs", "outputs"):
        add(
            f"--{side}",
            action="append",
            metavar="A,B",
            help=f"choose and order the {side}; an inner tensor cuts the model",
        )
    add(
        "--rename", action="append", metavar="OLD=NEW", help="rename an input or output; repeatable"
    )
    add(
        "--signature-names", action="store_true", help="name the tensors after their signature keys"
    )
    for side in ("input", "output"):
        add(
            f"--drop-{side}-transpose",
            action="store_true",
            help=f"hand a TRANSPOSE at an {side} to the caller",
        )
    add(
        "--drop-preprocessing",
        action="store_true",
        help="hand over a leading cast, reshape, one-hot, UNIQUE or normalization",
    )

    add = command.add_argument_group("where it has to run").add_argument
    add(
        "--target",
        metavar="NAME",
        help="portable (the default: runs wherever it ran), litert or micro",
    )
    add("--runtime", metavar="X.Y", help="fit this release of TFLite")
    add("--explicit-broadcast", action="store_true", help="for accelerators that cannot broadcast")
    add("--min-arena", action="store_true", help="need as little RAM on TFLite Micro as we can")
    add(
        "--max-arena", metavar="BYTES", help="fit this much RAM, such as 256k, as cheaply as we can"
    )
    add(
        "--arena-margin", metavar="BYTES", help="keep this much of --max-arena free; 10%% works too"
    )
    add(
        "--max-extra-macs",
        type=float,
        metavar="PERCENT",
        help="arithmetic to spend on RAM; 25 for --min-arena",
    )

    add = command.add_argument_group("rewriting").add_argument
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


def _inspect(command: ArgumentParser) -> None:
    """Describe a model, and say which options would help it."""
    command.add_argument("model", metavar="MODEL")
    command.add_argument(
        "--tensors", action="store_true", help="list the tensors, to find a place to cut"
    )
    command.add_argument(
        "--runtime", metavar="X.Y", help="also list what this release of TFLite would reject"
    )


def _export(command: ArgumentParser) -> None:
    """Write a model as a C array, with a header that has its op resolver."""
    command.add_argument("model", metavar="MODEL")
    command.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a .cc, .cpp or .c file; the .h goes beside it",
    )
    command.add_argument(
        "--name", metavar="SYMBOL", help="of the array; by default g_ and OUT's name"
    )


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
