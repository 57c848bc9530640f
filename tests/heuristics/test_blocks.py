"""A block's values are pinned for its name and version, and its page in the docs is made from it.

`python -m tests.heuristics.test_blocks` writes the page, and pins new versions. It never changes a pin.
"""

import inspect
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from link_moe.graph import Graph
from link_moe.heuristics.blocks import block_of, record_of
from link_moe.heuristics.history import EventHeuristics, History
from link_moe.heuristics.link_values import Activity, Denials, Weights
from link_moe.heuristics.pair_features import BLOCKS, RoleFeatures, RuleFeatures, UntypedFeatures
from link_moe.heuristics.resemblance import Direction
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.heuristics.triple_scores import TripleHeuristics
from tests.support import ROOT, graph_of, pairs_of

EVERY = (*BLOCKS, LinkHeuristics, TripleHeuristics, EventHeuristics)
TYPED = (RuleFeatures, RoleFeatures, UntypedFeatures, TripleHeuristics)
PINS, PAGE = Path(__file__).with_name("pinned.json"), ROOT / "docs" / "pair-features.md"
INTRODUCTION = """# Pair features

The `ranker` expert learns from a table with one row for each pair of nodes. The columns come in blocks, and each
block has a name and a version. Plain links always get `structure` and `resemblance`, and typed links get `rules`,
`roles` and `untyped`. With `--repeats`, `history` takes their place. The other blocks join when the data have what
they read, such as features, directions, times or weights.

A stored model records the name, the version and the limits of every block that it was trained on. A release that
lacks one of those versions refuses to load the model, so old weights never read columns that have changed.

Some columns describe one end of the pair, which the tables call "it". They come twice, as `first.NAME` and
`second.NAME`. On a directed graph the source is first. On a two-sided graph the node on the sources' side is first.
Otherwise the node of lower degree is first, so that `(u, v)` and `(v, u)` get the same row. Most counts and sums
are on a logarithmic scale.

This page is made from the source by `python -m tests.heuristics.test_blocks`.
"""


def page():
    sections = [INTRODUCTION]
    for kind in BLOCKS:
        lines = [f"## `{kind.name}`, version {kind.version}", "", inspect.getdoc(kind), ""]
        lines += [
            f"It has {len(kind.columns)} columns.",
            "",
            "| Columns | About | What they hold |",
            "| --- | --- | --- |",
        ]
        for subject, about in (("the pair", kind.about_pair), ("each end", kind.about_end)):
            lines += [f"| `{'`, `'.join(names.split())}` | {subject} | {text} |" for names, text in about.items()]
        sections.append("\n".join(lines) + "\n")
    return "\n".join(sections)


def cases(kind):
    """Graphs and pairs from NumPy's legacy generator, whose stream never changes."""
    rng = np.random.RandomState(0)
    edges, triples = (rng.rand(110, 2) ** 1.5 * 29).astype(int), rng.randint([30, 30, 3], size=(200, 3))
    if kind in TYPED:
        graph = graph_of(edges, 30, directed=True, edge_type=rng.randint(3, size=110))
        return {"typed": (graph, pairs_of(*triples, *graph.links.array()))}
    words, pairs = sparse.csr_array(rng.rand(30, 12) < 0.2), pairs_of(*triples[:, :2])
    found = {"directed": (graph_of(edges, 30, x=rng.randn(30, 6), directed=True, edge_time=rng.rand(110)), pairs)}
    found |= {} if kind is Direction else {"plain": (graph_of(edges, 30, x=words, edge_time=range(110)), pairs)}
    return {case: (enriched(kind, graph), pairs) for case, (graph, pairs) in found.items()}


def enriched(kind, graph):
    """With what only this block reads."""
    rng, links = np.random.RandomState(2), graph.links.array()[:, :2]
    if kind in (Activity, History, EventHeuristics):
        events = np.vstack([links, links[::3]])
        return graph.having(events=events, event_times=np.arange(len(events), dtype=float))
    if kind is Denials:
        return graph.having(denied=np.add(links[::2], [0, 1]) % graph.num_nodes)
    return graph.with_weights(rng.randint(1, 9, len(links))) if kind is Weights else graph


def pinned(kind):
    """For each case and column, a randomly weighted mean over the pairs."""
    found = {}
    for case, (graph, pairs) in cases(kind).items():
        means = np.average(kind().prepare(graph)(pairs), axis=0, weights=np.random.RandomState(1).rand(len(pairs)))
        found |= {f"{case} {column}": round(mean, 5) for column, mean in zip(kind.columns, means.tolist(), strict=True)}
    return found


def key(kind):
    return f"{kind.name} {kind.version}"


@pytest.mark.parametrize("kind", EVERY, ids=key)
def test_a_block_keeps_its_columns_and_values_while_it_keeps_its_version(kind):
    expected, found = json.loads(PINS.read_text())[key(kind)], pinned(kind)
    assert list(found) == list(expected)
    assert found == pytest.approx(expected, abs=2e-4), "raise the block's version, and pin the new one"


@pytest.mark.parametrize("kind", EVERY, ids=key)
def test_a_block_is_rebuilt_from_its_record(kind):
    block = block_of(json.loads(json.dumps(record_of(kind()))), EVERY)
    assert (type(block), vars(block)) == (kind, vars(kind()))
    assert len(set(block.columns)) == len(block.columns)


@pytest.mark.parametrize("kind", EVERY, ids=key)
def test_a_prepared_block_reads_a_few_pairs_without_copying_the_links(kind):
    rng, typed = np.random.default_rng(0), kind in TYPED
    ends = rng.integers(1500, size=(2, 150_000))
    extras = {"edge_type": ends[0] % 2} if typed else {"x": sparse.eye_array(1500, 20), "edge_time": ends[0]}
    for directed in [True] if typed or kind is Direction else [False, True]:
        graph = enriched(kind, Graph(ends, directed=directed, **extras))
        table = kind().prepare(graph)
        table(graph.links[:10])
        tracemalloc.start()
        table(graph.links[10:20])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * graph.num_links  # in bytes, where one copy of the links takes at least twice that


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "run python -m tests.heuristics.test_blocks"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    kept = json.loads(PINS.read_text())
    PINS.write_text(
        json.dumps(kept | {key(kind): pinned(kind) for kind in EVERY if key(kind) not in kept}, indent=1) + "\n"
    )
