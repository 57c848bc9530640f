"""Choosing a table's source, target, time and relation columns, and saying which were read."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from link_moe.data.reading import Reading
from link_moe.data.times import looks_like_time
from link_moe.errors import LinkMoeError, counted

log = logging.getLogger(__name__)

_PLAIN_ENDS = [
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("head", "tail"),
]
_USUAL_ENDS = [
    *_PLAIN_ENDS,
    ("1", "2"),
    ("a", "b"),
    ("u", "v"),
    ("origin", "destination"),
    ("sender", "receiver"),
    ("sender", "recipient"),
    ("follower", "followee"),
    ("citing", "cited"),
    ("parent", "child"),
    ("subject", "object"),
    ("user", "item"),
    ("user", "movie"),
    ("user", "product"),
    ("customer", "product"),
    ("start", "end"),
]
# Words that may stand around a usual name. Not just any word: `BRCA1,BRCA2` is a link.
_ID_WORDS = "node|id"
_NODE_WORDS = (
    "node|id|vertex|name|user|person|author|actor|character|entity|item|word|page|paper|"
    "gene|protein|drug|symbol|interactor|column|col|x|v"
)
_NEVER_ENDS = {"weight", "score", "time", "timestamp", "date"}
_USUAL_RELATIONS = ("relation", "predicate", "relationship", "rel", "relationtype", "edgetype", "type", "label")
_MOST_NAMES_SHOWN = 12


class MissingColumnError(LinkMoeError):
    """A column that was asked for is not in the table."""


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]  # one for each column, empty where it has none
    ends: tuple[int, int] = (0, 1)
    time: int | None = None
    relation: int | None = None
    order_is_assumed: bool = False  # neither a name nor a flag says which column is which

    @property
    def roles(self) -> dict[str, int]:
        found = {"source": self.ends[0], "target": self.ends[1], "time": self.time, "relation": self.relation}
        return {role: index for role, index in found.items() if index is not None}

    @property
    def used(self) -> list[int]:
        return list(self.roles.values())

    def report(self, origin: str, num_rows: int, first_row: Sequence[Any]) -> None:
        labels = [
            repr(name.removeprefix("# ")) if name else f"column {number}" for number, name in enumerate(self.names, 1)
        ]
        roles = (f"{role} {labels[i]}" for role, i in self.roles.items())
        log.info("%s: read %s (%s)", origin, counted(num_rows, "row"), ", ".join(roles))
        examples = dict(enumerate(first_row))
        unused = {name or i + 1: examples.get(i) for i, name in enumerate(self.names) if i not in self.used}
        report_unused(origin, unused, suggest_time=len(self.used) == 2)


def report_unused(origin: str, examples: dict[str | int, Any], suggest_time: bool) -> None:
    """`examples` holds one value of each unused column, under its name or number."""
    if not examples:
        return
    labels = [f"column {key}" if isinstance(key, int) else repr(key) for key in examples]
    timed = [key for key, value in examples.items() if suggest_time and looks_like_time(str(key), str(value))]
    hint = f"; to train on the past and test on later links, add --time {timed[0]!r}" if timed else ""
    typed = [key for key in examples if suggest_time and _letters(str(key)) in _USUAL_RELATIONS[:4]]
    hint += f"; to predict typed links, add --relation {typed[0]!r}" if typed else ""
    log.info("%s: not used: %s%s", origin, listed(labels), hint)


def choose_columns(names: Sequence[str], reading: Reading, place: str, *, leading: bool = False) -> Columns:
    """The columns asked for, else those with usual names, else the only ones left, or with `leading` the first."""
    asked = {"--source": reading.source, "--target": reading.target, "--time": reading.time}
    source, target, time = (_find(names, column, flag, place) for flag, column in asked.items())
    relation = _relation(names, reading, place, [source, target])
    taken = [index for index in (source, target, time, relation) if index is not None]
    if len(set(taken)) < len(taken):
        third = "--time" if relation is None else "--relation"
        raise LinkMoeError(f"{place}: --source, --target and {third} need different columns")
    missing = [source, target].count(None)
    free = [index for index in range(len(names)) if index not in taken]
    if missing and (
        usual := usual_ends(["" if index in (time, relation) else name for index, name in enumerate(names)])
    ):
        if len(usual[0] + usual[1]) > 2:
            raise LinkMoeError(
                f"{place}: more than one column could be the source or the target; choose with --source and --target"
            )
        free = [index for index in usual[0] + usual[1] if index not in taken]
        free = free[-1:] if source is not None else free[:missing]
    elif len(free) > missing and free[0] == 0 and any(names) and not names[0]:
        free = free[1:]  # a data frame's index
    if len(free) < missing or (len(free) == missing and any(_folded(names[i]) in _NEVER_ENDS for i in free)):
        beside = " beside the time" * (time is not None) + " beside the relation" * (relation is not None)
        raise LinkMoeError(f"{place}: expected two node ids in each row{beside}; {_choices(names)}")
    if 0 < missing < len(free) and not leading:
        raise LinkMoeError(f"{place}: choose the two node ids with --source and --target; {_choices(names)}")
    source, target = (free.pop(0) if end is None else end for end in (source, target))
    return Columns(
        names, (source, target), time, relation, not any(names) and missing == 2 and reading.relation is None
    )


def _relation(names: Sequence[str], reading: Reading, place: str, ends: list[int | None]) -> int | None:
    """The column asked for, else one with a usual name, else the one of three that is no end, else the middle one."""
    if reading.relation is not None or not reading.typed:
        return _find(names, reading.relation, "--relation", place)
    letters = [_letters(name) for name in names]
    for usual in _USUAL_RELATIONS:
        if usual in letters:
            return letters.index(usual)
    taken = [*ends, *(index for found in usual_ends(names) or () for index in found)]
    free = [index for index in (1, 2, 0) if index not in taken and len(names) == 3]
    if not free or letters[free[0]] in _NEVER_ENDS:
        raise LinkMoeError(f"{place}: typed links need a column named relation; {_choices(names)}")
    return free[0]


def usual_ends(names: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """The columns that could be the source and the target by their names: `Source`, `from_id`, `gene_a`, `node2`."""
    letters = [_letters(name) for name in names]
    # Alone these are as likely ids, and beside two more columns a start and an end are as likely times.
    too_bare = {"1", "2", "a", "b", *(("start", "end") if len(names) > 3 else ())}
    for words in (_ID_WORDS, _NODE_WORDS):
        stems = ["" if name in too_bare else re.sub(f"^({words})+|({words})+$", "", name) for name in letters]
        for source, target in _USUAL_ENDS:
            if source in stems and target in stems:
                return _places(stems, source), _places(stems, target)
    return None


def is_plain_header(source: str, target: str) -> bool:
    """These two are a header even in a file that has nodes of the same names."""
    return (_folded(source), _folded(target)) in _PLAIN_ENDS


def asked_names(reading: Reading) -> list[str]:
    columns = (reading.source, reading.target, reading.time, reading.relation)
    return [str(column) for column in columns if column is not None and not str(column).isdecimal()]


def columns_named(names: Sequence[str], name: str) -> list[int]:
    return _places(names, name) or _places([_folded(each) for each in names], _folded(name))


def listed(labels: Sequence[str]) -> str:
    more = len(labels) - _MOST_NAMES_SHOWN
    return ", ".join(labels[:_MOST_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _find(names: Sequence[str], column: str | int | None, flag: str, place: str) -> int | None:
    if column is None:
        return None
    matches = columns_named(names, str(column)) if column != "" else []
    if len(matches) > 1:
        raise LinkMoeError(f"{place}: more than one column is named {column!r}; give {flag} a number")
    if matches:
        return matches[0]
    if str(column).isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    raise MissingColumnError(f"{place}: no column {column!r} for {flag}; {_choices(names)}")


def _choices(names: Sequence[str]) -> str:
    if any(names):
        return f"the columns are {listed([repr(name) for name in names])}"
    return f"found {counted(len(names), 'column')} without a header"


def _places(names: Sequence[str], name: str) -> list[int]:
    return [index for index, each in enumerate(names) if each == name]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _folded(name: str) -> str:
    return name.lstrip("#% ").strip().casefold()
