"""A query as text and as a tree, and its settings. Nothing heavy is imported, so mistakes are refused at once.

query = both {"or" both}
both  = term {"and" term}
term  = "not" term | (NAME | "(" query ")") {("->" | "<-") NAME}
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import NamedTuple

from link_moe.errors import LinkMoeError, nearest_name, unknown_name

KEYWORDS = ("and", "or", "not")
BARE_NAME = r"""(?!["'])(?:(?!->|<-)[^\s()])+"""
_TOKEN = re.compile(rf"""(?P<sign>->|<-|[()])|(?P<quoted>"(?:[^"]|"")*+"|'(?:[^']|'')*+')|(?P<bare>{BARE_NAME})|\S""")
_SHOWN = 30  # characters on each side of a fault
MOST_CHARACTERS, MOST_NAMES, MOST_NESTING = 10_000, 64, 16
ENGINES = ("beam", "fuzzy")
BEAM, TOP, PER_SHAPE = 16, 100, 50
MOST_PER_SHAPE, MOST_STEPS = 10_000, 1_000_000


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


class _Token(NamedTuple):
    kind: str  # "name", "end", or the sign or keyword itself
    text: str
    place: int


def parse(text: str) -> Query:
    if not isinstance(text, str):
        raise LinkMoeError(f"a query is text, not {type(text).__name__}")
    if len(text) > MOST_CHARACTERS:
        raise LinkMoeError(f"the query has {len(text):,} characters; the most is {MOST_CHARACTERS:,}")
    parser = _Parser(text)
    query = parser.either(0)
    parser.close("end", "the end")
    return query


def require_names(text: str, query: Query, entities: Collection[str], relations: Collection[str]) -> None:
    """Refuse the first name that the graph lacks."""
    for node in bottom_up(query):
        if isinstance(node, Entity) and node.name not in entities:
            hint = " (it is a relation)" if node.name in relations else nearest_name(node.name, entities)
            raise _fault(text, node.place, f"unknown entity {_short(node.name)}{hint}")
        if isinstance(node, Step) and node.relation not in relations:
            hint = " (it is an entity)" if node.relation in entities else nearest_name(node.relation, relations)
            raise _fault(text, node.place, f"unknown relation {_short(node.relation)}{hint}")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)
        self.next = next(self.tokens)
        self.names = 0

    def either(self, depth: int) -> Query:
        parts = [self.both(depth)]
        while self.take("or"):
            parts.append(self.both(depth))
        return Or(tuple(parts)) if parts[1:] else parts[0]

    def both(self, depth: int) -> Query:
        parts = [self.term(depth)]
        while self.take("and"):
            parts.append(self.term(depth))
        return And(tuple(parts)) if parts[1:] else parts[0]

    def term(self, depth: int) -> Query:
        opening = self.next
        if opening.kind in ("not", "(") and depth == MOST_NESTING:
            raise _fault(self.text, opening.place, f"parentheses and 'not' nest more than {MOST_NESTING} deep")
        if self.take("not"):
            return Not(self.term(depth + 1))
        if self.take("("):
            query = self.either(depth + 1)
            self.close(")", f"')' to close the '(' at character {opening.place + 1}")
        else:
            query = Entity(self.name("an entity, 'not' or '('").text, opening.place)
        while arrow := self.take("->") or self.take("<-"):
            relation = self.name("a relation")
            query = Step(query, relation.text, arrow.kind == "<-", relation.place)
        return query

    def name(self, wanted: str) -> _Token:
        token = self.take("name")
        if token is None:
            raise self.unexpected(wanted, " (quote it if it is a name)" * (self.next.kind in KEYWORDS))
        self.names += 1
        if self.names > MOST_NAMES:
            raise _fault(self.text, token.place, f"more than {MOST_NAMES} entities and relations are named")
        return token

    def close(self, kind: str, wanted: str) -> None:
        if not self.take(kind):
            hint = " (quote a name that holds a space or a parenthesis)" * (self.next.kind in ("name", "("))
            raise self.unexpected(f"'->', '<-', 'and', 'or' or {wanted}", hint)

    def take(self, kind: str) -> _Token | None:
        token = self.next
        if token.kind != kind:
            return None
        self.next = next(self.tokens, token)
        return token

    def unexpected(self, wanted: str, hint: str) -> LinkMoeError:
        found = "the end" if self.next.kind == "end" else _short(self.next.text)
        return _fault(self.text, self.next.place, f"expected {wanted}, but found {found}{hint}")


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        word = found[0]
        if found.lastgroup is None:
            raise _fault(text, found.start(), "the quote is never closed")
        if found.lastgroup == "quoted":
            yield _Token("name", word[1:-1].replace(2 * word[0], word[0]), found.start())
        elif found.lastgroup == "sign" or word.lower() in KEYWORDS:
            yield _Token(word.lower(), word, found.start())
        else:
            yield _Token("name", word, found.start())
    yield _Token("end", "", len(text))


def _fault(text: str, place: int, cause: str) -> LinkMoeError:
    start, end = max(place - _SHOWN, 0), place + _SHOWN
    around = f"{'...' * (start > 0)}{text[start:place]}<HERE>{text[place:end]}{'...' * (end < len(text))}"
    shown = "".join(character if character.isprintable() else " " for character in around)
    return LinkMoeError(f"the query, character {place + 1}: {cause}: {shown}")


def _short(name: str) -> str:
    return repr(name if len(name) <= 200 else f"{name[:200]}...")


@dataclass(frozen=True)
class Engine:
    name: str = "beam"
    expert: str | None = None
    beam: int = BEAM

    def __post_init__(self) -> None:
        if self.name not in ENGINES:
            raise unknown_name("engine", str(self.name), ENGINES)
        if self.name == "fuzzy" and self.expert is not None:
            raise LinkMoeError("the fuzzy engine always uses nbfnet; --expert is for the beam")
        require_count("--beam", self.beam)


def require_count(flag: str, count: object, most: int | None = None) -> None:
    if not isinstance(count, Integral) or int(count) < 1 or (most and int(count) > most):
        span = f"from 1 to {most:,}" if most else "of at least 1"
        raise LinkMoeError(f"{flag} takes a whole number {span}, not {count!r}")
