"""The command line: argument parsing, and nothing else."""

import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from gammabridge.cli.commands import app
from gammabridge.core.errors import GammabridgeError, GammabridgeWarning

_LIST_OPTIONS = ("--source", "--target", "--test", "--data", "--simulations")
_CONFIG_SUFFIXES = (".yaml", ".yml")


def main(arguments: Sequence[str] | None = None) -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *details: Any) -> None:
        if issubclass(category, GammabridgeWarning):
            print(f"Warning: {message}", file=sys.stderr)
        else:
            show_others(message, category, *details)

    # A scheduler's request to stop then cleans up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            app(
                spread_lists(sys.argv[1:] if arguments is None else arguments),
                prog_name="gammabridge",
            )
    except (GammabridgeError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        signal.signal(signal.SIGTERM, before)


def spread_lists(arguments: Sequence[str]) -> list[str]:
    """`--source a b` becomes `--source a --source b`, so that a shell glob can follow it."""
    spread: list[str] = []
    option = None
    for argument in arguments:
        if argument.startswith("-"):
            option = next((name for name in _LIST_OPTIONS if argument.split("=")[0] == name), None)
        elif option and spread[-1] != option and not argument.lower().endswith(_CONFIG_SUFFIXES):
            spread.append(option)
        spread.append(argument)
    return spread
