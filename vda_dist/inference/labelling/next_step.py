"""What a user is to run once a list is labelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class NextStep:
    """`command` returns the command for the list as it is now. `notes` are sentences to read before running it."""

    command: Callable[[], str]
    notes: Sequence[str] = ()
