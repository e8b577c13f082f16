"""The grammar of the command line."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from sparsescope import __version__
from sparsescope.errors import SparsescopeError

_TARGET_HELP = "litert (default for .tflite), litert-cpu, micro, onert (default for .circle) or portable"


class _Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, epilog: str = "") -> None:
        program = f"sparsescope {command}".strip()
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(program, description=description, epilog=epilog, formatter_class=formatter, allow_abbrev=False)
        self.set_defaults(command=command)
        self._lists_passes = False

    def error(self, message: str) -> NoReturn:
        raise SparsescopeError(f"{message}; see `{self.prog} --help`")

    def format_help(self) -> str:
        return super().format_help() + (_passes_help() if self._lists_passes else "")

    def add_model(self, *, is_optional: bool = False) -> None:
        help_text = "a .tflite or .circle file, a .task or .litertlm bundle, or a C array"
        self.add_argument("model", metavar="MODEL", type=_path, nargs="?" if is_optional else None, help=help_text)
        self.add_member()

    def add_member(self) -> None:
        self.add_argument("--member", metavar="NAME", help="which model of a bundle or a C file")

    def add_output(self, help_text: str) -> None:
        self.add_argument("-o", "--output", metavar="OUT", type=_path, required=True, help=help_text)

    def add_target(self) -> None:
        self.add_argument("--target", metavar="T", help=_TARGET_HELP)

    def add_inputs(self) -> None:
        help_text = "data to run on: an .npz, .npy, CSV or image file, or a folder of images"
        self.add_argument("--inputs", metavar="FILE|FOLDER", type=_path, help=help_text)
        help_text = "what black and white are to the model, such as 0:1, -1:1, 0:255 or imagenet"
        self.add_argument("--input-range", metavar="LOW:HIGH", help=help_text)
        self.add_argument("--signature", metavar="NAME", help="the signature that the data is for")

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object")

    def add_pipeline(self) -> None:
        self._lists_passes = True
        help_text = "name or name:key=value,key=value; passes run in the order given"
        self.add_argument("--pass", dest="passes", metavar="SPEC", action="append", default=[], help=help_text)
        self.add_argument("--recipe", metavar="FILE", type=_path, help="a saved pipeline, which runs before any --pass")
        self.add_target()
        self.add_inputs()


def _path(text: str) -> Path:
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _points(text: str) -> float:
    return _number(text.strip().removesuffix("%"))


def _share(text: str) -> float:
    return _points(text) / (100 if text.strip().endswith("%") else 1)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, such as 0.5") from None


def _size(text: str) -> int:
    from sparsescope.budgets import parse_size

    try:
        return parse_size(text)
    except SparsescopeError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _passes_help() -> str:
    from sparsescope.passes import PASSES
    from sparsescope.passes.options import options_of

    lines = ["", "passes (each also takes only= and skip=, with a layer, a module or a glob):"]
    for name, pass_type in PASSES.items():
        lines += _wrapped(f"{name}: {pass_type.summary}", 2)
        for option in options_of(pass_type).values():
            if option.name in ("only", "skip"):
                continue
            default = "..." if option.kind == "globs" else option.to_text(option.default)
            lines += _wrapped(f"{option.name}={'|'.join(option.choices) or default}  {option.help}", 6)
    return "\n".join(lines) + "\n"


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2))


def _window_parser() -> _Parser:
    commands = "\n".join(f"  {name:<9} {summary}" for name, (summary, _) in COMMANDS.items())
    parser = _Parser("", "Open the window, or run a command.", f"commands (each has its own --help):\n{commands}")
    parser.add_model(is_optional=True)
    parser.add_pipeline()
    parser.add_argument("--example", metavar="NAME", help="open a bundled example, such as digits or dense")
    parser.add_argument("--select", metavar="NAME", help="the tensor to select")
    parser.add_argument("--screenshot", metavar="OUT.png", type=_path, help="save a picture of the window, and exit")
    parser.add_argument("--first-paint", action="store_true", help="take the screenshot before anything is measured")
    parser.add_argument("--version", action="version", version=f"sparsescope {__version__}")
    return parser


def _inspect_options(parser: _Parser) -> None:
    parser.add_model()
    parser.add_target()
    parser.add_json()


def _optimize_options(parser: _Parser) -> None:
    parser.add_model()
    parser.add_output("a .tflite, .circle, .cc, .c or .h file, or a bundle of the kind that MODEL is; it may be MODEL")
    parser.add_pipeline()
    help_text = "add the passes that serve this aim: lossless ones, unless a budget is given"
    parser.add_argument("--auto", choices=("size", "speed"), help=help_text)
    parser.add_argument("--max-drop", metavar="POINTS", type=_points, help="the accuracy that --auto may lose")
    help_text = "for a model that is no classifier, how far --auto may move an output, such as 5%%"
    parser.add_argument("--max-error", metavar="SHARE", type=_share, help=help_text)
    for flag, what in (("--max-flash", "the file"), ("--max-ram", "RAM (on micro, the arena)")):
        help_text = f"write nothing unless {what} fits in this many bytes; 32K and 32KB are 32,768"
        parser.add_argument(flag, metavar="SIZE", type=_size, help=help_text)
    parser.add_argument("--save-recipe", metavar="FILE.json", type=_path, help="save the whole pipeline as a recipe")
    parser.add_argument("--save-plan", metavar="FILE.npz", type=_path, help="save each layer's mask, for retraining")
    parser.add_argument("--no-verify", action="store_true", help="skip the runtime check and the measurements")
    parser.add_json()


def _profile_options(parser: _Parser) -> None:
    parser.add_model()
    parser.add_pipeline()
    parser.add_json()


def _compare_options(parser: _Parser) -> None:
    parser.add_argument("first", metavar="A", type=_path, help="the reference model")
    parser.add_argument("second", metavar="B", type=_path, help="the model to compare with it")
    parser.add_member()
    parser.add_inputs()
    parser.add_json()


def _extract_options(parser: _Parser) -> None:
    parser.add_model()
    parser.add_output("a .npz file, or a .npy file for one tensor")
    help_text = "a layer, a module, a raw name, a glob or #subgraph:index; default: every constant"
    parser.add_argument("--tensor", dest="tensors", metavar="NAME", action="append", default=[], help=help_text)
    parser.add_argument("--dequantize", action="store_true", help="save real values, not the stored integers")


def _report_options(parser: _Parser) -> None:
    parser.add_model()
    parser.add_output("an .html file")
    parser.add_argument("--compare", metavar="B", type=_path, help="report how this second model differs")
    parser.add_pipeline()


# Each command runs from the module of its name.
COMMANDS = {
    "inspect": ("list a model's weights, their zeros, and what is wrong or wasteful on a target", _inspect_options),
    "optimize": ("run passes, check the result in the real runtime, and write it", _optimize_options),
    "profile": ("show the slowest layers, what fills the file, and where a pipeline adds error", _profile_options),
    "compare": ("run two models on the same inputs; exit 1 if their outputs differ", _compare_options),
    "extract": ("save decoded weights as .npz or .npy", _extract_options),
    "report": ("write one self-contained HTML page about a model and a pipeline", _report_options),
}


def _command_parser(command: str) -> _Parser:
    summary, add_options = COMMANDS[command]
    parser = _Parser(command, f"{summary[0].upper()}{summary[1:]}.")
    add_options(parser)
    return parser


def _with_ranges_joined(words: Sequence[str]) -> list[str]:
    """argparse would take the -1:1 of `--input-range -1:1` for an option."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--input-range"] and not word.startswith("--"):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    words = _with_ranges_joined(words)
    if words and words[0] in COMMANDS:
        return _command_parser(words[0]).parse_args(words[1:])
    parser = _window_parser()
    arguments, unknown = parser.parse_known_args(words)
    if unknown and arguments.model and not arguments.model.suffix and not arguments.model.exists():
        parser.error(f"there is no command {str(arguments.model)!r}; choose from {', '.join(COMMANDS)}")
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    return arguments
