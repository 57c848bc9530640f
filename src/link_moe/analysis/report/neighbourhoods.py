"""A small drawing of what lies around a proposed link."""

import numpy as np
from matplotlib.collections import LineCollection

from link_moe.analysis.report.drawing import ACCENT, GREY, INK, MUTED, canvas, picture, shown
from link_moe.graph import Graph

_MOST_BETWEEN, _MOST_PATHS, _MOST_OUTSIDE = 4, 2, 5
_BETWEEN, _OUTSIDE = "#0d9488", "#c9cedb"
_HEIGHTS = (0.55, -0.55, 1.1, -1.1)
_CLEAR = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6}

Places = dict[int, tuple[float, float]]


def neighbourhood_chart(graph: Graph, ids: np.ndarray, source: int, target: int, directed: bool) -> str:
    """`graph` is undirected. Every link among the nodes that are shown is drawn."""
    ends: Places = {source: (-1.15, 0), target: (1.15, 0)}
    between = _between(graph, source, target)
    places = ends | between
    for end in ends:
        outside = [node for node in _around(graph, end)[:50].tolist() if node not in places][:_MOST_OUTSIDE]
        angles = 0.5 * (np.arange(len(outside)) - (len(outside) - 1) / 2)
        x, y = np.sign(ends[end][0]) * (1.15 + 0.8 * np.cos(angles)), 1.2 * np.sin(angles)
        places |= dict(zip(outside, zip(x, y, strict=True), strict=True))
    links = [(u, v) for u in places for v in np.intersect1d(_around(graph, u), list(places)).tolist() if u < v]
    # Links that touch neither end, nor join two nodes between them, would only cross the picture.
    links = [link for link in links if set(link) & set(ends) or set(link) <= set(between)]
    tones = [_BETWEEN if set(link) <= {*ends, *between} else _OUTSIDE for link in links]

    figure, axes = canvas(2.0, width=3.3, left=0.05, right=0.05, bottom=0.05)
    axes.set(xlim=(-2.15, 2.15), ylim=(-1.5, 1.5))
    axes.set_axis_off()
    axes.add_collection(LineCollection([(places[u], places[v]) for u, v in links], colors=tones, linewidths=1))
    axes.plot([-1.15, 1.15], [0, 0], color=ACCENT, linewidth=2.2, dashes=(2.5, 1.8))
    if directed:
        axes.plot([0.93], [0], marker=">", color=ACCENT, markersize=8)
    fills = [ACCENT if node in ends else _BETWEEN if node in between else GREY for node in places]
    sizes = [190 if node in ends else 70 if node in between else 32 for node in places]
    axes.scatter(*np.transpose(list(places.values())), sizes, fills, edgecolors="white", zorder=3)
    for node, (x, y) in (ends | between).items():
        colour, most, above = (INK, 13, -0.3) if node in ends else (MUTED, 11 if x else 18, 0.22 * np.sign(y))
        axes.text(x, y + above, shown(ids[node], most), color=colour, size=8, ha="center", va="center", bbox=_CLEAR)
    return picture(figure)


def _between(graph: Graph, source: int, target: int) -> Places:
    """Common neighbours or, failing those, the inner nodes of paths of three links. Those with few links say most."""
    first, second = (np.setdiff1d(_around(graph, end), [source, target]) for end in (source, target))
    shared = np.intersect1d(first, second)
    if len(shared):
        shared = shared[np.argsort(graph.degree[shared], kind="stable")][:_MOST_BETWEEN]
        return {node: (0, height) for node, height in zip(shared.tolist(), _HEIGHTS, strict=False)}
    rows, columns = graph.adjacency()[first][:, second].nonzero()
    paths = np.column_stack([first[rows], second[columns]])
    paths = paths[np.argsort(graph.degree[paths].prod(axis=1), kind="stable")][:_MOST_PATHS]
    steps = zip(paths.tolist()[::-1], (0.85, -0.85)[: len(paths)][::-1], strict=True)
    return {node: (x, height) for path, height in steps for node, x in zip(path, (-0.55, 0.55), strict=True)}


def _around(graph: Graph, node: int) -> np.ndarray:
    return graph.indices[graph.indptr[node] : graph.indptr[node + 1]]
