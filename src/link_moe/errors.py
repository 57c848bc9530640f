"""The one error that link-moe raises for bad input, and help in wording it.

Errors and notices are written with the flags of `link-moe run`. Where the caller has other names for those, as in
Python, `flags_spelled` puts them in.
"""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Spelling = Callable[[str, str | None], str | None]  # from a flag's name and value; None leaves the flag as it is

_QUOTED = r"""(?:'(?:\\.|[^\\])*?'|"(?:\\.|[^\\])*?"|`.*?`)"""
_FLAG = re.compile(
    rf"""(?<!\w){_QUOTED}  # an id, a column or a command, which is passed over
    | (?<![^\s(]) (?P<flag>--[a-z][a-z-]*) (?=[,;:.)]*(?:\s|$))
      (?:\ (?P<value>(?:true\ or\ false|true|false|none|heart)\b | (?:\w+|{_QUOTED})(?=[,;:)]|$)))?""",
    re.VERBOSE,
)
_in_force: ContextVar[tuple[Spelling, Iterable[Any]] | None] = ContextVar("spelling", default=None)


class LinkMoeError(Exception):
    """Input that cannot be used. The message is one line: the file, the place and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(_respelled(message))


@contextmanager
def flags_spelled(spelling: Spelling, given: Iterable[Any] = ()) -> Iterator[None]:
    """Within the block, unless an outer one has chosen. A flag that occurs in the user's `given` texts stays."""
    token = _in_force.set(_in_force.get() or (spelling, given))
    try:
        yield
    finally:
        _in_force.reset(token)


def naming_arguments(
    function: Callable[Arguments, Returned], spelling: Spelling | None = None
) -> Callable[Arguments, Returned]:
    """Decorates a public function or method, whose errors and notices then name Python's arguments."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        held = vars(arguments[0]).values() if "." in function.__qualname__ else ()  # a method's object holds paths too
        with flags_spelled(spelling or as_argument, (*arguments, *keywords.values(), *held)):
            return function(*arguments, **keywords)

    return call


def as_argument(name: str, value: str | None) -> str:
    if value is None:
        return f"`{name}`"
    if value.startswith(("true", "false")):
        return f"{name}={value.title().replace('Or', 'or')}"
    return f"{name}={value}" if value.isdecimal() or value[0] in "'\"" else f'{name}="{value}"'


def _respelled(message: str) -> str:
    if (in_force := _in_force.get()) is None:
        return message
    spelling, given = in_force

    def respell(found: re.Match[str]) -> str:
        if not found["flag"] or _occurs(found["flag"], given):
            return found[0]
        return spelling(found["flag"][2:].replace("-", "_"), found["value"]) or found[0]

    return _FLAG.sub(respell, message)


def _occurs(flag: str, given: Any) -> bool:
    if isinstance(given, list | tuple):
        return any(_occurs(flag, each) for each in given)
    return isinstance(given, str | os.PathLike) and flag in str(given)


def _log_record(make: Callable[..., logging.LogRecord], *arguments: Any, **keywords: Any) -> logging.LogRecord:
    """A logger's filter would miss the loggers below it, and a handler would come after the user's own."""
    record = make(*arguments, **keywords)
    if _in_force.get() and record.name.startswith("link_moe"):
        record.msg, record.args = _respelled(record.getMessage()), ()
    return record


logging.setLogRecordFactory(partial(_log_record, logging.getLogRecordFactory()))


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


def require_version(what: str, stored: int, known: int) -> None:
    if stored != known:
        raise LinkMoeError(
            f"the run needs version {stored} of {what}, which this release lacks; upgrade link-moe, or train it again"
        )


def one_line(error: object) -> str:
    """Another library's message, fit to be quoted in ours."""
    return " ".join(str(error).split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class LostProcessError(LinkMoeError):
    def __init__(self, what: str = "another process of the job has ended") -> None:
        super().__init__(f"{what}; repeat the command, and a run goes on from what it has saved")
