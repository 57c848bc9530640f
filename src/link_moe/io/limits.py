"""How much input is read. Each limit is checked before the work that it spares."""

from link_moe.errors import LinkMoeError

MOST_ROWS = 50_000_000  # lines of text, rows of a table, entries of a matrix
MOST_DECLARED_NODES = 20_000_000  # a matrix or a `Data` can claim any size in a few bytes
MOST_TEXT_BYTES = 1_000_000_000  # once unpacked
MOST_MARKUP_BYTES = 200_000_000  # XML, JSON, GML, RDF and workbooks, whose parsers take many times that in memory
MOST_FEATURE_CELLS, MOST_FEATURE_COLUMNS = 20_000_000, 10_000
MOST_ENTITIES, MOST_RELATIONS = 500_000, 2_000  # of typed links, whose figures rank every entity


def require_at_most(most: int, count: int, what: str, origin: object) -> None:
    if count > most:
        raise LinkMoeError(f"{origin}: has more than {most:,} {what}, the most that link-moe reads in this form")
