"""What the name of a column says about it."""

import re
from collections.abc import Sequence

COMMENT_SIGNS = "#% "
LABELS = re.compile(r"(is|has|edge|link|true)?(labels?|signs?|exists?|linked|connected|interacts|positive|link|edge)")
WEIGHTS = re.compile(r"(edge|link)?(weight|rating|score|trust|vote)s?")
LINK_WEIGHTS = ("weight", "count", "score", "rating", "confidence")  # in the order of their claim
MAY_BE_LABELS = re.compile(r"(?!state).*(label|class|truth|interaction|target|outcome|value|polarity|sentiment)s?|y")
RELATIONS = ("relation", "predicate", "relationship", "rel", "relationtype", "edgetype", "interaction", "type", "label")
TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "wahr", "vrai", "ja", "1"), 1)
TRUTHS |= dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "nein", "0"), 0)
NEVER_ENDS = {"weight", "score", "time", "timestamp", "date"}

_PLAIN_ENDS = "source,target source,destination src,dst src,dest src,tgt from,to head,tail 1,2 a,b u,v"
_USUAL_ENDS = (
    f"{_PLAIN_ENDS} origin,destination sender,receiver sender,recipient follower,followee citing,cited parent,child "
    "subject,object user,item user,movie user,product customer,product start,end"
)
# Words that may stand around a usual name. Not just any word: `BRCA1,BRCA2` is a link.
_NODE_WORDS = (
    "node|id|vertex|name|user|person|author|actor|character|entity|item|word|page|paper|"
    "gene|protein|drug|symbol|interactor|column|col|x|v"
)
# Of two kinds of node, the earlier is the source.
_KINDS = [
    "user uid customer buyer client shopper member person author actor reader viewer reviewer student patient "
    "employee developer investor voter player subscriber director inventor",
    "drug compound chemical ligand molecule medication",
    "mirna lncrna circrna rna microbe metabolite",
    "gene protein enzyme",
    "plant host",
    "item iid asin isbn sku movie film anime product good book song track album artist game app video paper article "
    "publication document doc post patent recipe course job project repo repository question ad",
    "disease disorder phenotype symptom indication effect pathway reaction",
    "pollinator parasite",
    "company firm business shop store restaurant hotel merchant group team club board institution journal event",
    "place venue location poi city country",
    "tag hashtag genre category topic keyword skill ingredient",
]
_KIND_OF = {word: kind for kind, words in enumerate(_KINDS) for word in words.split()}
_DRUG, _GENE = _KIND_OF["drug"], _KIND_OF["gene"]
_ID_WORDS = re.compile("ids?|idx|index|key|no|nr|num|number|code|name|title|symbol|node|uuid|ref|identifier")
_ROLES = {*re.split("[ ,]", _PLAIN_ENDS), "i", "j", "x", "y", "origin", "start", "end"}
# A column with such a name holds the same kind of node as the other one.
_PEERS = re.compile("friend|follow(er|ee|ing|ed)|neighbou?r|coauthor|partner|callee|prey|loser|ratee|trustee")

_ID_NAMES = ("nodeid", "node", "nodename", "vertexid", "vertex", "id", "nodes", "ids")
_ENDS_IN_ID = re.compile(r"[^\W\d]+([ _.-](?i:id)|(?<=[a-z])I[dD])(:token)?")
_ROW_NUMBER = re.compile(r"(unnamed\d+|index|idx|row(num|number)?|no|nr|level0|indexlevel0)?")
_FIELD_TYPE = re.compile(r":(token|float)(_seq)?$")  # RecBole's


def folded(name: str) -> str:
    """What stays of a name in any letter case, and at the start of a header that is a comment."""
    return _FIELD_TYPE.sub("", name.lstrip(COMMENT_SIGNS) or name).strip().casefold()


def letters(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def places_of(names: Sequence[str], name: str) -> list[int]:
    """The very same spelling comes first."""
    exact = [index for index, each in enumerate(names) if each == name]
    return exact or [index for index, each in enumerate(names) if folded(each) == folded(name)]


def is_plain(name: str) -> bool:
    """It heads a column even in a file that has a node of this name."""
    return folded(name) in {"id", "node_id", *re.findall(r"\w\w+", _PLAIN_ENDS)}


def usual_ends(names: Sequence[str]) -> tuple[list[int], list[int]] | None:
    """The columns that could be the source and the target by their names: `Source`, `from_id`, `gene_a`, `node2`."""
    # Alone these are as likely ids, and beside two more columns a start and an end are as likely times.
    too_bare = {"1", "2", "a", "b", *(("start", "end") if len(names) > 3 else ())}
    for words in ("node|id", _NODE_WORDS):
        stems = [re.sub(f"^({words})+|({words})+$", "", each) * (each not in too_bare) for each in map(letters, names)]
        for source, target in (pair.split(",") for pair in _USUAL_ENDS.split()):
            if source in stems and target in stems:
                return places_of(stems, source), places_of(stems, target)
    return None


def sided_ends(names: Sequence[str]) -> list[int]:
    """The first two columns but for row numbers and times, if they alone name kinds of node, the usual source first."""
    first = [index for index, name in enumerate(names) if not may_number_rows(name) and letters(name) not in NEVER_ENDS]
    is_attribute = [not {*_words(name)[-1:]} <= _KIND_OF.keys() for name in names]  # as `user_rating` is
    kinds = [None if attribute else kind for attribute, kind in zip(is_attribute, kinds_of(names), strict=True)]
    found = [index for index, kind in enumerate(kinds) if kind is not None]
    if len(found) > 2:  # `user_id,movie_id,genre`
        found = [index for index in found if letters(names[index]).endswith("id")]
    is_pair = found == first[:2] and len({kinds[index] for index in found}) == 2
    return sorted(found, key=lambda index: kinds[index] or 0) if is_pair else []


def kinds_of(names: Sequence[str]) -> list[int | None]:
    """By the last word of each name that is a kind of node. A `target` is a protein only beside a drug."""
    kinds = [next((_KIND_OF[word] for word in _words(name)[::-1] if word in _KIND_OF), None) for name in names]
    is_target = [_DRUG in kinds and not _words(name) and "target" in letters(name) for name in names]
    return [_GENE if target else kind for target, kind in zip(is_target, kinds, strict=True)]


def are_two_kinds(source: str, target: str) -> bool | None:
    """Whether columns of these names hold two kinds of node, or None if the names leave it open."""
    kinds, first, second = kinds_of([source, target]), {*_words(source)}, {*_words(target)}
    if (None not in kinds and kinds[0] != kinds[1]) or (letters(source), letters(target)) == ("u", "i"):
        return True
    is_alike = first == second or first & second & _KIND_OF.keys() or first & second in filter(None, (first, second))
    return False if is_alike or any(map(_PEERS.fullmatch, first | second)) or usual_ends([source, target]) else None


def _words(name: str) -> list[str]:
    """Those that say what a column holds: `movie` for `movieId`, `MOVIEID`, `to_movie_2` and `Movies`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _FIELD_TYPE.sub("", name)).lower())
    stems = {word: re.sub("(id|idx|name|s)$", "", word) for word in words if not _ID_WORDS.fullmatch(word)}
    return [stem if stem in _KIND_OF else word for word, stem in stems.items() if word not in _ROLES]


def names_ids(name: str) -> bool:
    """It is a usual name for the column of ids in a table of nodes."""
    return letters(name) in (*_ID_NAMES, "name", "names", "key") or bool(_ENDS_IN_ID.fullmatch(name))


def id_rank(name: str) -> int:
    """Low for the names that say most surely that a column holds the ids."""
    return _ID_NAMES.index(letters(name)) if letters(name) in _ID_NAMES else len(_ID_NAMES)


def may_number_rows(name: str) -> bool:
    """No name, `#`, or one such as `Unnamed: 0` and `index`."""
    return bool(_ROW_NUMBER.fullmatch(letters(name)))


def listed(labels: Sequence[str], most: int = 12) -> str:
    return ", ".join(labels[:most]) + (f" and {len(labels) - most:,} more" if len(labels) > most else "")
