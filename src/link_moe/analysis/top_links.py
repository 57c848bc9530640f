"""The best new links of a shortlist whose length does not depend on the graph, each with a small drawing."""

from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D

from link_moe.analysis.charts import ACCENT, GREY, INK, MUTED, picture, shown
from link_moe.graph import Graph, Pairs
from link_moe.heuristics.candidates import few_near_pairs
from link_moe.serving.lists import best_overall, without_pairs
from link_moe.serving.recommender import explained
from link_moe.serving.session import Session
from link_moe.tasks.space import PairSpace

MISSING = 0.1  # as `recommend` assumes by default
SHORTLIST = 20_000
_SHOWN = 9

_BETWEEN, _OUTSIDE = "#0d9488", "#c9cedb"
_CLEAR = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6}
# Places, in inches from the middle.
_END, _MOST_OUTSIDE = 0.88, 5
_SHARED = [[(0.0, height)] for height in (0.35, -0.35, 0.7, -0.7)]
_INNER = [[(-0.42, height), (0.42, height)] for height in (0.55, -0.55)]


class TopLinks(NamedTuple):
    """`scored` pairs of the `possible` ones were proposed by that many `owners`."""

    links: list[dict[str, Any]]
    scored: int
    possible: int
    owners: int


def top_links(session: Session) -> TopLinks:
    graph, known, nodes = session.graph, session.served.known, session.served.nodes
    pairs, owners = shortlist(known)
    pairs = graph.pairs_of(without_pairs(graph, graph.keys(pairs), session.served.non_links))
    pairs = pairs[torch.from_numpy(PairSpace(graph).arrived(pairs))]
    sizes = len(pairs), PairSpace(known).count() if owners else len(pairs), owners
    if not len(pairs):
        return TopLinks([], *sizes)
    scores = session.score(pairs)
    places, _, rank = best_overall(scores.score, _SHOWN)
    best = pairs[torch.from_numpy(places)]
    pictures = [
        neighbourhood_chart(known.simple(), nodes.ids, u, v, known.directed) for u, v, *_ in best.array().tolist()
    ]
    table = explained(session, best, scores.score[places], scores.weights[places], rank, MISSING)
    return TopLinks(table.assign(picture=pictures).to_dict("records"), *sizes)


def shortlist(graph: Graph) -> tuple[Pairs, int]:
    """Every non-link of a small graph. Else some near pairs, and how many nodes proposed them."""
    space = PairSpace(graph, with_absent=True)
    if graph.extras.part is not None:
        return space.sample(SHORTLIST, np.random.default_rng(0), distinct=True), graph.num_nodes
    return (graph.pairs_of(space.keys()), 0) if space.count() <= SHORTLIST else few_near_pairs(graph, SHORTLIST)


def neighbourhood_chart(graph: Graph, ids: np.ndarray, source: int, target: int, directed: bool) -> str:
    """`graph` is undirected."""
    ends = {source: (-_END, 0.0), target: (_END, 0.0)}
    paths = short_paths(graph, source, target)
    lanes = _SHARED if paths.shape[1] == 1 else _INNER
    drawn = paths[: len(lanes)].tolist()
    between: dict[int, tuple[float, float]] = {}
    for path, spots in zip(drawn, lanes, strict=False):
        between = dict(zip(path, spots, strict=True)) | between
    places = ends | between

    figure = Figure((3.3, 2.0))
    inches = Affine2D().translate(1.65, 1.0) + figure.dpi_scale_trans

    def draw(points: list[tuple[float, float]], **look: Any) -> None:
        # Straight onto the figure, since making axes takes longer than all the rest.
        line = Line2D([x for x, _ in points], [y for _, y in points], transform=inches, markeredgecolor="white")
        line.set(**look)
        figure.add_artist(line)

    for end, other in ((source, target), (target, source)):
        count = min(len(np.setdiff1d(_around(graph, end), [*_around(graph, other), *places])), _MOST_OUTSIDE)
        angles, side = 0.5 * (np.arange(count) - (count - 1) / 2), np.sign(ends[end][0])
        outside = list(zip(side * (_END + 0.6 * np.cos(angles)), 0.75 * np.sin(angles), strict=True))
        draw([point for spot in outside for point in (ends[end], spot)], color=_OUTSIDE, linewidth=1)
        draw(outside, color=GREY, linestyle="", marker="o", markersize=6)
    for link in dict.fromkeys(link for path in drawn for link in pairwise([source, *path, target])):
        draw([places[node] for node in link], color=_BETWEEN, linewidth=1)
    draw(list(between.values()), color=_BETWEEN, linestyle="", marker="o", markersize=9)
    draw(list(ends.values()), color=ACCENT, linewidth=2.2, dashes=(2.5, 1.8), marker="o", markersize=14)
    if directed:
        draw([(_END - 0.17, 0)], color=ACCENT, marker=">", markersize=10)
    for node, (x, y) in places.items():
        colour, most, above = (INK, 16, -0.2) if node in ends else (MUTED, 11 if x else 18, 0.15 * np.sign(y))
        is_wide = "W" in map(east_asian_width, shown(ids[node], most))
        name = shown(ids[node], most * 2 // 3 if is_wide else most)
        figure.text(x, y + above, name, transform=inches, color=colour, size=8, ha="center", va="center", bbox=_CLEAR)
    return picture(figure)


def short_paths(graph: Graph, source: int, target: int) -> np.ndarray:
    """The inner nodes of the paths of two links, [paths, 1], or else of three, [paths, 2]. Hubs come last."""
    first, second = (np.setdiff1d(_around(graph, end), [source, target]) for end in (source, target))
    paths = np.intersect1d(first, second)[:, None]
    if not len(paths):
        rows, columns = graph.adjacency()[first][:, second].nonzero()
        paths = np.column_stack([first[rows], second[columns]])
    return paths[np.argsort(graph.degree[paths].prod(axis=1), kind="stable")]


def _around(graph: Graph, node: int) -> np.ndarray:
    return graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
