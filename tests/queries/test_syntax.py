import numpy as np
import pytest

from link_moe import LinkMoeError
from link_moe.queries.syntax import (
    MOST_CHARACTERS,
    MOST_NAMES,
    MOST_NESTING,
    And,
    Entity,
    Not,
    Or,
    Step,
    parse,
    require_names,
)
from tests.queries.support import random_query

A, B, C = Entity("a"), Entity("b"), Entity("c")
AWKWARD = [
    *("/m/02.x_1", "00260881", "_hypernym", "co-occurs_with", "New York", "Crohn's", "'s", 'say "hi"', '"', ""),
    *("AND", "not", "a->b", "<-", "f(x)", "two\nlines", "-", "<", ">", "back\\", "=cmd()", "Zürich", "\u00a0"),
]


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a->r<-s", Step(Step(A, "r"), "s", inverse=True)),
        ("a or b AND not c -> r", Or((A, And((B, Not(Step(C, "r"))))))),
        ("not a and b", And((Not(A), B))),
        ("(a or b)\n-> r", Step(Or((A, B)), "r")),
        ("(not(a)) -> r", Step(Not(A), "r")),
        ("007 -> /film/film.genre", Step(Entity("007"), "/film/film.genre")),
        ("Crohn's <- co-occurs_with", Step(Entity("Crohn's"), "co-occurs_with", inverse=True)),
        (''''it''s' -> "a ""b"" (c)"''', Step(Entity("it's"), 'a "b" (c)')),
        ('"or" or notable', Or((Entity("or"), Entity("notable")))),
    ],
)
def test_precedence_and_quoting(text, tree):
    assert parse(text) == tree


def test_any_query_over_any_names_is_read_back_as_it_was_written():
    rng = np.random.default_rng(0)
    for _ in range(500):
        query = random_query(rng, rng.integers(5), AWKWARD, AWKWARD)
        assert parse(str(query)) == query


def test_any_text_is_a_query_or_is_refused_in_one_line():
    rng, pieces = np.random.default_rng(0), ["a", "b", " ", "\n", "->", "<-", "(", ")", '"', "'", " and ", "not ", "-"]
    outcomes = set()
    for _ in range(2000):
        try:
            query = parse("".join(rng.choice(pieces, rng.integers(7))))
            outcomes.add(parse(str(query)) == query)
        except LinkMoeError as error:
            outcomes.add(len(str(error).splitlines()) == 1 and "refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    ("text", "character", "cause", "shown"),
    [
        ("", 1, "expected an entity, 'not' or '(', but found the end", "<HERE>"),
        ("a -> r ->", 10, "expected a relation, but found the end", "a -> r -><HERE>"),
        ("a -> and", 6, "but found 'and' (quote it if it is a name)", "a -> <HERE>and"),
        ("New York -> r", 5, "found 'York' (quote a name that holds a space", "New <HERE>York -> r"),
        ("a or (b -> r", 13, "')' to close the '(' at character 6", "a or (b -> r<HERE>"),
        ("a -> r)", 7, "or the end, but found ')'", "a -> r<HERE>)"),
        ('a ->\n"r""', 6, "the quote is never closed", 'a -> <HERE>"r""'),
    ],
)
def test_a_syntax_error_points_at_the_place(text, character, cause, shown):
    with pytest.raises(LinkMoeError) as raised:
        parse(text)
    message = str(raised.value)
    assert message.startswith(f"the query, character {character}: ")
    assert cause in message
    assert message.endswith(f": {shown}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("asprin -> treats", r"character 1: unknown entity 'asprin' \(did you mean 'aspirin'\?\)"),
        ("aspirin -> Treat", r"character 12: unknown relation 'Treat' \(did you mean 'treats'\?\)"),
        ("treats -> treats", r"unknown entity 'treats' \(it is a relation\)"),
        ("aspirin -> aspirin", r"unknown relation 'aspirin' \(it is an entity\)"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(text, cause):
    with pytest.raises(LinkMoeError, match=cause):
        require_names(text, parse(text), ["aspirin", "fever"], ["treats", "causes"])


@pytest.mark.parametrize(
    ("text_of", "most", "cause"),
    [
        (lambda count: "(" * count + "a" + ")" * count, MOST_NESTING, "nest more than 16 deep"),
        (lambda count: "not " * count + "a", MOST_NESTING, "nest more than 16 deep"),
        (lambda count: "a" + "->r" * (count - 1), MOST_NAMES, "more than 64 entities and relations"),
        (lambda count: " or ".join("a" * count), MOST_NAMES, "more than 64 entities and relations"),
        (lambda count: "a" * count, MOST_CHARACTERS, "the most is 10,000"),
    ],
)
def test_each_limit_is_the_last_size_that_passes(text_of, most, cause):
    assert parse(str(parse(text_of(most)))) == parse(text_of(most))
    for count in (most + 1, 30 * most):
        with pytest.raises(LinkMoeError, match=cause):
            parse(text_of(count))
