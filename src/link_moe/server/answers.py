"""What the server says about one state of a run."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from link_moe.errors import LinkMoeError, nearest_name
from link_moe.serving.explanation import explanation
from link_moe.serving.lists import best_overall, without_pairs
from link_moe.serving.recommender import explained
from link_moe.serving.scoring import scored_table
from link_moe.serving.session import Session
from link_moe.tasks.dataset import PLAIN, ReadOptions

_MISSING, _KEPT_LISTS, _KEPT_EXPLANATIONS, _MOST_SEARCHED = 0.1, 512, 64, 20_000


class UnknownNodeError(LinkMoeError):
    """The graph has no node with this id."""


class Answers:
    """All that is slow is done when it is made. Requests then take turns, since one already uses every core."""

    def __init__(self, session: Session, like: ReadOptions) -> None:
        self.session, self.like, self.nodes, self._turn = session, like, session.served.nodes, threading.Lock()
        self._space = session.predictor.task.space(session.served.known, with_absent=True)
        self._names = pd.Series(self.nodes.ids, dtype="str").str.casefold()
        self._keys = session.usual_candidates if self.nodes.graph_column is None else np.empty(0, np.int64)
        owners = self._space.listing_ends(session.graph.pairs_of(self._keys))
        places = np.tile(np.arange(len(self._keys)), len(owners))
        self._by_node = sparse.csr_array(
            (np.ones(len(places), bool), (owners.ravel(), places)), (len(self.nodes), len(self._keys))
        )
        self.recommend = lru_cache(_KEPT_LISTS)(self._recommend)
        self.explain = lru_cache(_KEPT_EXPLANATIONS)(self._explain)
        self._recommend(self.nodes.ids[0], 1, None, False)

    def score(self, pairs: list[Any], expert: str | None, details: bool) -> pd.DataFrame:
        typed, graphs = len(self.nodes.relations) > 0, self.nodes.graph_column
        names = ["source", "target", *["relation"] * typed, *([graphs] if graphs else [])]
        for row, pair in enumerate(pairs):
            if len(pair) != len(names):
                raise LinkMoeError(f"pairs, row {row}: expected {', '.join(names)}, but found {len(pair)} values")
        with self._turn:
            return scored_table(
                self.session, pd.DataFrame(pairs, columns=names).astype(str), PLAIN, PLAIN, expert, details
            )

    def search(self, text: str, count: int) -> list[dict[str, Any]]:
        """The very id first, then those that start with the text, then those that hold it; each kind by its links."""
        text, degree = text.casefold(), self.session.served.known.simple().degree
        found = np.flatnonzero(self._names.str.contains(text, regex=False))
        names = self._names.iloc[found]
        best = found[np.lexsort((-degree[found], ~names.str.startswith(text), names != text))[:count]]
        side = self.nodes.side
        return [
            {"id": self.nodes.ids[node], "links": int(degree[node])}
            | ({} if side is None else {"side": ("source", "target")[int(side[node])]})
            for node in best
        ]

    def _recommend(self, name: str, top: int, relation: str | None, is_target: bool) -> pd.DataFrame:
        """From the node's candidates, as `recommend --per-node` has them, or from all its pairs if those are few."""
        session, node = self.session, self._node(name, is_target)
        graph, relations = session.graph, session.predictor.task.relations(self.nodes, relation)
        keys = self._keys[self._by_node.indices[self._by_node.indptr[node] : self._by_node.indptr[node + 1]]]
        with self._turn:
            if len(keys) < top or relation is not None:
                keys = without_pairs(
                    graph, self._space.keys_from(np.array([node]), relations), session.served.non_links
                )
            pairs = graph.pairs_of(keys)
            scores = session.score(pairs)
            places, _, rank = best_overall(scores.score, top)
            best = self._space.from_owners(pairs[places], np.full(len(places), node))
            return explained(session, best, scores.score[places], scores.weights[places], rank, _MISSING)

    def _explain(self, source: str, target: str, relation: str | None) -> dict[str, Any]:
        for name in (source, target):
            self._node(name, False)
        with self._turn:
            return explanation(self.session, source, target, relation).to_dict()

    def _node(self, name: str, is_target: bool) -> int:
        if not (found := self.nodes.find_one(name)):
            raise UnknownNodeError(
                f"node {name!r} is not in the graph{nearest_name(name, self.nodes.ids[:_MOST_SEARCHED])}"
            )
        return found[-1 if is_target else 0]
