"""The error and the warning that users see."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

_MAX_LISTED = 10


class GammabridgeError(Exception):
    """A problem that the user can fix. The message names the file, the cause and the remedy."""


class OutputError(GammabridgeError):
    """The disk is at fault, not an input, so there is no point in going on with the others."""


class GammabridgeWarning(UserWarning):
    """Something that the user should know about a result that is still usable."""


def failure_of(messages: Sequence[str], summary: str = "") -> GammabridgeError:
    """One error for the parts of a job that failed while the rest went on."""
    more = [f"... and {len(messages) - _MAX_LISTED} more."] * (len(messages) > _MAX_LISTED)
    return GammabridgeError("\n".join([*messages[:_MAX_LISTED], *more, summary]).strip())


def warn(message: str) -> None:
    warnings.warn(message, GammabridgeWarning, stacklevel=3)


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows 'unknown name': the nearest known name, or all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
