"""One pair's explanation as a page that runs no script and opens offline."""

from itertools import pairwise
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from link_moe.serving.explanation import Explanation

_WIDTH, _MARGIN, _ROW, _LONGEST_NAME = 720, 80, 52, 20


def page_of(found: Explanation) -> str:
    environment = Environment(loader=PackageLoader("link_moe.analysis"), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("explanation.html").render(found=found, **_drawing(found))


def _drawing(found: Explanation) -> dict[str, Any]:
    """The ends stand left and right, and each other node in the column of its place on a path."""
    steps = len(found.paths[0]) - 1 if found.paths else 2
    named = {(each["source"], each["target"]) for each in found.links}
    named |= {link[::-1] for link in named}
    links: dict[Any, None] = dict.fromkeys(link for path in found.paths for link in pairwise(enumerate(path)))
    drawn = {way for (_, start), (_, end) in links for way in ((start, end), (end, start))}
    for each in (each for each in found.links if (each["source"], each["target"]) not in drawn):
        for column, end, other in ((0, found.source, found.target), (steps, found.target, found.source)):
            for node in {each["source"], each["target"]} - {end} if end in (each["source"], each["target"]) else ():
                links[(column, end), (steps - column if node == other else abs(column - 0.4), node)] = None
    columns: dict[float, list[str]] = {}
    for column, name in dict.fromkeys(
        [(0, found.source), (steps, found.target), *(node for link in links for node in link)]
    ):
        columns.setdefault(column, []).append(name)
    height = _ROW * (max(map(len, columns.values())) + 1) + _ROW
    places = {
        (column, name): (
            round(_MARGIN + (_WIDTH - 2 * _MARGIN) * column / steps),
            round((height - _ROW) * (row + 0.5) / len(names)),
        )
        for column, names in columns.items()
        for row, name in enumerate(names)
    }
    return {
        "width": _WIDTH,
        "height": height,
        "ends": [places[0, found.source], places[steps, found.target]],
        "nodes": [(*place, name, _short(name), column in (0, steps)) for (column, name), place in places.items()],
        "lines": [(*places[start], *places[end], (start[1], end[1]) in named) for start, end in links],
    }


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
