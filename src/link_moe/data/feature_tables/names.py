"""What the name of a column says about it."""

import re

COMMENT_SIGNS = "#% \xa0"

_ID_NAMES = ("nodeid", "node", "nodename", "vertexid", "vertex", "id", "nodes", "ids")
_WEAK_ID_NAMES = ("name", "names", "key")
_ENDS_IN_ID = re.compile(r"[^\W\d]+([ _.-](?i:id)|(?<=[a-z])I[dD])")
_ROW_NUMBER = re.compile(r"(unnamed\d+|index|idx|row(num|number)?|no|nr|level0|indexlevel0)?")


def names_ids(name: str) -> bool:
    """It is a usual name for the column of ids, wherever that stands."""
    return id_rank(name) < len(_ID_NAMES) or _letters(name) in _WEAK_ID_NAMES or ends_in_id(name)


def id_rank(name: str) -> int:
    """Low for the names that say most surely that a column holds the ids."""
    return _ID_NAMES.index(_letters(name)) if _letters(name) in _ID_NAMES else len(_ID_NAMES)


def ends_in_id(name: str) -> bool:
    """`user_id`, `Paper ID` or `movieId`, which may as well refer to another table."""
    return bool(_ENDS_IN_ID.fullmatch(name))


def may_number_rows(name: str) -> bool:
    """No name, `#`, or one such as `Unnamed: 0` and `index`."""
    return bool(_ROW_NUMBER.fullmatch(_letters(name)))


def folded(name: str) -> str:
    """What stays of a name in any letter case, and at the start of a header that is a comment."""
    return (name.lstrip(COMMENT_SIGNS) or name).strip().casefold()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
