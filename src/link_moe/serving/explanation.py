"""Why a pair gets its score."""

from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from link_moe.errors import LinkMoeError, counted, nearest_name
from link_moe.graph import Graph, Pairs
from link_moe.graph.nodes import NodeIds
from link_moe.io.cells import as_text
from link_moe.serving.session import Session
from link_moe.tasks.split import in_one_cell

_MOST_PATHS, _MOST_TRIED, _MOST_NAMED, _LONGEST_PATH = 8, 36, 4, 8
_MOST_LINKS_IF_EXACT, _LEAST_DROP, _MOST_SEARCHED = 1000, 1e-3, 100_000


@dataclass(frozen=True)
class Explanation:
    """The reasons for one pair. `str()` gives them in sentences.

    Attributes:
        source: The id of one end, and `target` that of the other.
        relation: For typed links.
        is_known: Whether the pair is a known link. It is then scored with that link hidden.
        is_non_link: Whether it is a known non-link, which is never recommended.
        probability: That the link is missing, if a tenth of all links are.
        experts: For each one its `expert`, `score` and `weight`, heaviest first.
        num_paths: How many shortest paths join the ends, whatever the direction.
        paths: Some of them, as the ids along each. Those through the least busy nodes come first.
        links: The known links whose removal lowers the score most: `source`, `target` and `score_without`.
        score_without: The score without all of those.
        is_exact: False on a large graph, where the scores without links keep what was fitted to the whole graph.
    """

    source: str
    target: str
    relation: str | None
    is_known: bool
    is_non_link: bool
    score: float
    probability: float
    experts: list[dict[str, Any]]
    num_paths: int
    paths: list[list[str]]
    links: list[dict[str, Any]]
    score_without: float
    is_exact: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return asdict(self) | {"sentences": self.sentences}

    @property
    def sentences(self) -> list[str]:
        """What `str()` prints, a line each."""
        pair, chance = _named(vars(self)), f"{self.probability:.1%}" if self.probability >= 0.001 else "below 0.1%"
        said = [
            f"The chance that the link {pair} is missing from the graph is {chance}. Its score is {self.score:.2f}."
        ]
        if self.is_known:
            said = [f"The link {pair} is known. With it hidden, its score is {self.score:.2f} and its chance {chance}."]
        if self.is_non_link:
            said = [f"The pair {pair} is known not to be a link, and is never listed. Its score is {self.score:.2f}."]
        experts = [
            f"{each['expert']} (score {each['score']:.2f}, weight {each['weight']:.0%})"
            for each in self.experts
            if each["weight"] >= 0.05
        ]
        said.append(f"The score rests on {', '.join(experts) or 'many experts, each a little'}.")
        if not self.paths:
            said.append(f"No path of up to {_LONGEST_PATH} links joins them.")
        elif len(self.paths[0]) == 3:
            names = in_one_cell(path[1] for path in self.paths)
            lead = ", among them" if self.num_paths > len(self.paths) else ":"
            said.append(f"They have {counted(self.num_paths, 'neighbour')} in common{lead} {names}.")
        else:
            apart, first = len(self.paths[0]) - 1, " - ".join(self.paths[0])
            said.append(f"They are {apart} links apart, by {counted(self.num_paths, 'path')}, such as {first}.")
        about = "" if self.is_exact else "about "
        for each in self.links:
            said.append(f"Without the link {_named(each)}, the score falls to {about}{each['score_without']:.2f}.")
        if len(self.links) > 1:
            said.append(f"Without all {len(self.links)} of those, it is {about}{self.score_without:.2f}.")
        return said if self.links else [*said, "No single link near the pair lowers the score when it is removed."]

    def __str__(self) -> str:
        return "\n".join(self.sentences)


def _named(link: dict[str, Any]) -> str:
    return f"{link['source']} {f'-[{relation}]->' if (relation := link.get('relation')) else '-'} {link['target']}"


def explanation(session: Session, source: Any, target: Any, relation: Any = None) -> Explanation:
    nodes, pair = session.served.nodes, _pair(session, as_text(source), as_text(target), relation)
    probabilities, is_known = session.calibration.probabilities, bool(session.served.known.settled.contains(pair)[0])
    (first,), (second,) = pair.ends()
    is_non_link = bool(np.isin(session.graph.keys(pair), session.graph.keys(session.served.non_links))[0])
    hidden = pair if is_known else pair[:0]

    def score_without(links: Pairs, leader: str | None = None) -> Any:
        return _without(session, Pairs.concat(hidden, links), leader).score(pair)

    found = score_without(pair[:0])
    weighed = zip(session.predictor.names, found.logits[0].tolist(), found.weights[0].tolist(), strict=True)
    experts = [
        {"expert": name, "score": logit, "weight": weight} for name, logit, weight in weighed if np.isfinite(logit)
    ]
    experts.sort(key=lambda each: -each["weight"])
    graph, leader = session.graph.without(hidden) if is_known else session.graph, experts[0]["expert"]
    num_paths, paths = shortest_paths(graph.simple(), first, second)
    tried = _links_to_try(graph, paths, first, second)
    base = score_without(pair[:0], leader).score[0]
    drops = np.array([base - score_without(tried[row : row + 1], leader).score[0] for row in range(len(tried))])
    best = np.argsort(-drops, kind="stable")[: min(_MOST_NAMED, (drops > _LEAST_DROP).sum())]
    score = float(found.score[0])
    links = [_ids(nodes, tried[row : row + 1]) | {"score_without": score - float(drops[row])} for row in best]
    together = score - float(base - score_without(tried[best], leader).score[0])
    return Explanation(
        (ids := _ids(nodes, pair))["source"],
        ids["target"],
        ids.get("relation"),
        is_known=is_known,
        is_non_link=is_non_link,
        score=score,
        probability=0.0 if is_non_link else float(f"{probabilities(found.score, 0.1)[0]:.4g}"),
        experts=experts,
        num_paths=num_paths,
        paths=[nodes.ids[path].tolist() for path in paths],
        links=links,
        score_without=together,
        is_exact=_is_refitted(session.graph),
    )


def _without(session: Session, links: Pairs, leader: str | None) -> Session:
    """A large graph takes long to prepare, so only its paths are found again, and a leading filter refitted."""
    graph = session.graph
    if not len(links):
        return session
    other = session.on(replace(session.served, graph=graph.without(links)))
    if not _is_refitted(graph):
        for name, expert in session.experts.items():
            if name != leader or not expert.expert._reads_links_only_in_prepare:
                other.experts[name] = expert.masked(other.graph)
    return other


def _is_refitted(graph: Graph) -> bool:
    shape = graph.shape
    return bool(shape.num_links <= _MOST_LINKS_IF_EXACT or shape.num_relations or shape.repeats or shape.has_targets)


def _pair(session: Session, source: str, target: str, relation: Any) -> Pairs:
    nodes, ids = session.served.nodes, np.array([[source, target]], object)
    ends = nodes.find(ids)
    ends = nodes.find(ids[:, ::-1]) if (ends < 0).any() and (nodes.find(ids[:, ::-1]) >= 0).all() else ends
    for name in ids[ends < 0][:1]:
        fault = (
            "is on the same side as the other"
            if nodes.find_one(name)
            else f"is not in the graph{nearest_name(name, nodes.ids[:_MOST_SEARCHED])}"
        )
        raise LinkMoeError(f"node {name!r} {fault}")
    if ends[0, 0] == ends[0, 1]:
        raise LinkMoeError(f"{source!r} is both ends; a link joins two nodes")
    if len(set(nodes.within_graphs[1][ends[0]])) > 1:
        raise LinkMoeError(f"{source!r} and {target!r} are in different graphs")
    if len(nodes.relations) and relation is None:
        raise LinkMoeError("the run's links have types; name one with --relation")
    kinds = session.predictor.task.relations(nodes, None if relation is None else as_text(relation))
    return Pairs.from_array(np.array([[*ends[0], *kinds]]))


def _ids(nodes: NodeIds, pair: Pairs) -> dict[str, Any]:
    source, target, *relation = pair.array()[0]
    ends = {"source": nodes.ids[source], "target": nodes.ids[target]}
    return ends | {"relation": nodes.relations[relation[0]]} if relation else ends


def shortest_paths(graph: Graph, source: int, target: int) -> tuple[int, list[list[int]]]:
    """How many there are, other than a direct link, and the few whose nodes have the fewest links."""
    adjacency, levels = graph.adjacency(), [np.eye(1, graph.num_nodes, source).ravel()]
    is_reached = levels[0] > 0
    while not levels[-1][target] and len(levels) <= _LONGEST_PATH:
        counts = (adjacency @ levels[-1]) * ~is_reached
        counts[target] *= len(levels) > 1
        levels.append(counts)
        is_reached |= counts > 0
    paths = [[target]] if levels[-1][target] else []
    for counts in reversed(levels[:-1]):
        longer = [[int(node), *path] for path in paths for node in _around(graph, path[0]) if counts[node]]
        paths = sorted(longer, key=lambda path: np.log(graph.degree[path]).sum())[:_MOST_PATHS]
    return int(levels[-1][target]), paths


def _around(graph: Graph, node: int) -> np.ndarray:
    return graph.indices[graph.indptr[node] : graph.indptr[node + 1]]


def _links_to_try(graph: Graph, paths: list[list[int]], source: int, target: int) -> Pairs:
    """Those between the ends, those on the paths, and then the ends' links to their least busy neighbours."""
    simple, steps = graph.simple(), [(source, target), *(step for path in paths for step in pairwise(path))]
    others = [(end, int(node)) for end in (source, target) for node in _around(simple, end)]
    steps += sorted(others, key=lambda step: simple.degree[step[1]])[:_MOST_TRIED]
    kinds = [[kind] for kind in range(graph.num_relations)] or [[]]
    pairs = Pairs.from_array(
        np.array([[*way, *kind] for step in steps for way in (step, step[::-1]) for kind in kinds])
    )
    pairs = pairs[graph.contains(pairs)]
    return pairs[np.sort(np.unique(graph.keys(pairs), return_index=True)[1])[:_MOST_TRIED]]
