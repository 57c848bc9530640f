"""The one error that link-moe raises for bad input, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class LinkMoeError(Exception):
    """Input that cannot be used. The message is one line: the file, the place and the cause."""


def nearest_name(name: str, known: Iterable[str]) -> str:
    """A hint to end a sentence with, or nothing if no name is near."""
    spellings = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), spellings, n=1)
    return f" (did you mean {spellings[nearest[0]]!r}?)" if nearest else ""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> LinkMoeError:
    choices = sorted(known)
    hint = nearest_name(name, choices)
    return LinkMoeError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(choices)}")


def require_positive(**options: float | None) -> None:
    """For a model's constructor. None, which switches an option off, passes."""
    for name, value in options.items():
        if value is not None and not value > 0:
            raise ValueError(f"{name} must be positive, not {value}")


def require_not_negative(**options: float) -> None:
    for name, value in options.items():
        if value < 0:
            raise ValueError(f"{name} must not be negative, as {value} is")


def one_line(error: object) -> str:
    """Another library's message, fit to be quoted in ours."""
    return " ".join(str(error).split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
