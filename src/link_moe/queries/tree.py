"""A query as a tree. Each node stands for a set of entities, and `str` gives it back as it is typed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

KEYWORDS = ("and", "or", "not")
BARE_NAME = r"""(?!["'])(?:(?!->|<-)[^\s()])+"""


@dataclass(frozen=True)
class Entity:
    name: str
    place: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True)
class Step:
    """The tails that `relation` leads to from `source`, or with `inverse` the heads that it leads from."""

    source: "Query"
    relation: str
    inverse: bool = False
    place: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return f"{_enclosed(self.source, Not, And, Or)} {'<-' if self.inverse else '->'} {quoted(self.relation)}"


@dataclass(frozen=True)
class Not:
    part: "Query"

    def __str__(self) -> str:
        return f"not {_enclosed(self.part, And, Or)}"


@dataclass(frozen=True)
class And:
    parts: tuple["Query", ...]

    def __str__(self) -> str:
        return " and ".join(_enclosed(part, And, Or) for part in self.parts)


@dataclass(frozen=True)
class Or:
    parts: tuple["Query", ...]

    def __str__(self) -> str:
        return " or ".join(_enclosed(part, Or) for part in self.parts)


Query = Entity | Step | Not | And | Or


def bottom_up(query: Query) -> Iterator[Query]:
    """Every node, each after those that it is made of."""
    match query:
        case Step(source=part) | Not(part=part):
            yield from bottom_up(part)
        case And(parts=parts) | Or(parts=parts):
            for part in parts:
                yield from bottom_up(part)
    yield query


def quoted(name: str) -> str:
    if re.fullmatch(BARE_NAME, name) and name.lower() not in KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def _enclosed(part: Query, *looser: type) -> str:
    return f"({part})" if isinstance(part, looser) else str(part)
