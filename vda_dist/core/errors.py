"""The failures that are shown as a message, without a traceback."""

import difflib
from collections.abc import Iterable


class VdaError(Exception):
    """The job cannot go on, and the message says why."""

    exit_code = 1


class UserError(VdaError):
    """A mistake in the command or its input. The message names the file or key, and the remedy."""

    exit_code = 2


class Stopped(VdaError):
    """The job received SIGTERM, and has saved whatever it had to save."""

    exit_code = 143

    def __init__(self, message: str = "Stopped by SIGTERM. Repeat the command to resume.") -> None:
        super().__init__(message)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence, with a space in front, that offers the known name nearest to `word`, or "" if none is near."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
