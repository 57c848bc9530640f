"""What a run's experts say of the candidates: the gate's negatives and ranks, and the scores behind the lists."""

from collections.abc import Mapping

import numpy as np

from link_moe.digests import digest
from link_moe.experts.model import LinkModel
from link_moe.gate.folds import HELD_BACK
from link_moe.gate.inputs import CachedSet
from link_moe.gate.ranks import ranked_set
from link_moe.graph import Graph
from link_moe.heuristics.scores import LinkHeuristics
from link_moe.progress import Progress
from link_moe.run.folder import Run
from link_moe.run.schema import Stored
from link_moe.run.storage import arrays_of, negatives_from
from link_moe.serving.list_metrics import Listed
from link_moe.serving.list_negatives import list_negatives
from link_moe.serving.panel import Panel
from link_moe.tasks.split import Split


class ListInputs:
    """Each result is found in the run or kept there, under a key that starts from the experts' `key`."""

    def __init__(
        self, run: Run, experts: Mapping[str, LinkModel], heuristics: LinkHeuristics, key: str, progress: Progress
    ) -> None:
        self.run, self.experts, self.heuristics, self.key, self.progress = run, experts, heuristics, key, progress
        self.thresholds: dict[str, np.ndarray] = {}
        self.stored_thresholds: dict[str, Stored] = {}
        self.stored_negatives: dict[str, Stored] = {}
        self.scored: dict[str, Listed] = {}

    def for_the_gate(self, sets: dict[str, CachedSet], learned: Split, with_ranks: bool) -> dict[str, CachedSet]:
        """With the experts' ranks, and with the negatives that decide a list. A complete ranking group has its own."""
        links, name = HELD_BACK.values() if HELD_BACK["valid"] in sets else HELD_BACK
        valid, by_strata = sets[links].ranking_set, sets[name]
        if valid.groups.are_complete:
            return sets
        key = digest(self.key, valid.digest, by_strata.ranking_set.digest, learned.seen_non_links.digest)
        arrays, self.stored_negatives[name] = self.run.kept_arrays(
            "negatives", key, lambda: arrays_of(list_negatives(self.listed(learned), valid, by_strata))
        )
        sets = sets | {name: negatives_from(arrays, name, valid.graph)}
        if not with_ranks:
            return sets
        with self.progress("ranks", 1):
            # Each graph is prepared in turn, and the one that the experts hold already comes first.
            for part in (name, *reversed(sets)):
                self.keep_thresholds(sets[part].ranking_set.graph, sets[part].ranking_set.has_new_nodes)
            return {part: ranked_set(each, self.thresholds) for part, each in sets.items()}

    def keep_thresholds(self, graph: Graph, is_new: bool = False) -> None:
        if graph.digest not in self.thresholds:
            unable = [name for name, expert in self.experts.items() if is_new and not expert._scores_unseen_nodes]
            panel = Panel(graph, self.experts, self.heuristics, unable)
            arrays, self.stored_thresholds[graph.digest] = self.run.kept_arrays(
                "thresholds", digest(self.key, graph.digest), lambda: {"logits": panel.thresholds}
            )
            self.thresholds[graph.digest] = arrays["logits"]

    def listed(self, split: Split) -> Listed:
        """The gate learns from the same scores that the lists are measured by."""
        if split.graph.digest not in self.scored:
            self.scored.clear()
            panel = Panel(split.graph, self.experts, self.heuristics)
            self.scored[split.graph.digest] = Listed.of(panel, split, self.progress)
        return self.scored[split.graph.digest]
