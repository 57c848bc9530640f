"""The task on a collection of small graphs, such as molecules. Whole graphs are held out."""

from dataclasses import replace
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, counted
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.heuristics.scores import HEURISTICS
from link_moe.tasks.links import LinkTask
from link_moe.tasks.metrics import lrgb_metrics
from link_moe.tasks.ranking import RankingSet, Role
from link_moe.tasks.space import PairSpace
from link_moe.tasks.split import HeldOut, Parts, Split

MOST_NODES = 2000  # in one graph: attention and distances take their square
_LEAST_GRAPHS, _HIDDEN_SHARE, _MOST_RANKED = 10, 0.1, 5_000_000


class GraphsTask(LinkTask):
    """A held-out link is ranked from both its ends, against the other nodes of its graph.

    With targets, those are what is predicted. Without, a tenth of the links of each held-out graph is hidden.
    """

    name = "graphs"
    default_experts, optional_experts = ("gps", "ranker"), ()
    is_plain = False

    def experts_for(self, graph: Graph) -> tuple[str, ...]:
        return self.default_experts + HEURISTICS * (graph.extras.targets is None)

    def describe(self, graph: Graph) -> str:
        return f"{super().describe(graph)}, {counted(len(np.unique(_part(graph))), 'training graph')}"

    def sizes(self, split: Split) -> str:
        held_out = (counted(len(np.unique(_part(split.sets[part].graph))), "graph") for part in ("valid", "test"))
        return "{} to validate and {} to test".format(*held_out)

    def ranked(self, links: int, entities: int) -> str:
        return f"{links:,} questions, each against the other nodes of its graph, filtered"

    def more_metrics(self, held_out: RankingSet, scores: np.ndarray) -> dict[str, float]:
        return lrgb_metrics(held_out, scores) if len(held_out.rows(Role.POOL)) else {}

    def _cut(self, name: str, nodes: NodeIds, whole: Graph, sizes: list[int], rng: np.random.Generator) -> Parts:
        """Among the graphs that have something to predict. The others train."""
        part, targets = _part(whole), whole.extras.targets
        usable = rng.permutation(np.unique(part[whole.links.ends()[0] if targets is None else targets[:, 0]]))
        if len(usable) < _LEAST_GRAPHS:
            found = counted(len(usable), "graph") + " with targets" * (targets is not None)
            raise LinkMoeError(f"{name}: found {found}; at least {_LEAST_GRAPHS} are needed, to hold whole ones out")
        valid, test = np.split(usable, np.cumsum([max(len(usable) // share, 2) for share in (20, 10)]))[:2]
        return self.given(name, nodes, whole, valid, test, rng)

    def given(self, name: str, nodes: NodeIds, whole: Graph, valid: Any, test: Any, rng: np.random.Generator) -> Parts:
        """With the graphs of these numbers held out."""
        part = _part(whole)
        if (largest := np.bincount(part).max()) > MOST_NODES:
            raise LinkMoeError(f"{name}: a graph has {largest:,} nodes; with --graph-id the limit is {MOST_NODES:,}")
        held_out = [_questions(whole.among(np.flatnonzero(np.isin(part, each))), rng) for each in (valid, test)]
        graph = whole.among(np.flatnonzero(~np.isin(part, [*valid, *test])))
        return Parts(name, nodes, graph, held_out[0], held_out[1], whole, "filtered")

    def _ranking_sets(self, parts: Parts, seed: int) -> dict[str, RankingSet]:
        has_targets = parts.graph.extras.targets is not None
        sets = {
            name: _ranked(name, each, has_targets)
            for name, each in (("valid", parts.valid), ("test", parts.test))
            if each
        }
        if not all(len(each.rows(Role.NEGATIVE)) for each in sets.values()):
            raise LinkMoeError(f"{parts.name}: the held-out graphs are complete, so there is nothing to rank")
        return sets


def _part(graph: Graph) -> np.ndarray:
    assert graph.extras.part is not None
    return graph.extras.part


def _questions(graph: Graph, rng: np.random.Generator) -> HeldOut:
    if graph.extras.targets is not None:
        return HeldOut(Pairs.from_array(graph.extras.targets), graph=graph.having(targets=None))
    hidden = graph.links[np.sort(rng.permutation(graph.num_links)[: max(round(_HIDDEN_SHARE * graph.num_links), 2)])]
    return HeldOut(hidden, graph=graph.without(hidden))


def _ranked(name: str, held_out: HeldOut, has_targets: bool) -> RankingSet:
    """A target competes with the source's neighbours too, as in LRGB. Self pairs are then the pool."""
    graph = held_out.graph
    assert graph is not None
    links = held_out.positives if graph.directed else Pairs.concat(held_out.positives, held_out.positives.flipped())
    answers = Graph(np.stack(links.ends()), graph.num_nodes, directed=True)
    sources = np.unique(links.ends()[0])
    sources = sources[np.bincount(_part(graph))[_part(graph)[sources]].cumsum() <= _MOST_RANKED]
    pairs = Pairs.from_array(np.column_stack(PairSpace(graph).reach_of(sources)))
    role = np.where(answers.contains(pairs), Role.POSITIVE, np.where(np.equal(*pairs.ends()), Role.POOL, Role.NEGATIVE))
    kept = np.ones(len(role), bool) if has_targets else (role != Role.POOL) & ~graph.contains(pairs)
    parts = {each: pairs[kept & (role == each)] for each in Role}
    return replace(RankingSet.of(name, graph, parts), has_new_nodes=True, by_source=True)
