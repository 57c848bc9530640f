"""The gate's inputs, from the caches of a finished run."""

from dataclasses import asdict

from link_moe.digests import digest
from link_moe.gate.data import GateData
from link_moe.gate.inputs import CachedSet, GateInputs
from link_moe.graph import Budget
from link_moe.heuristics.scores import COLUMNS
from link_moe.mixture.cache import read_cache
from link_moe.mixture.folder import RunFolder


def heuristics_digest(budget: Budget) -> str:
    """Stands for the model in the key of a cache of heuristics."""
    return digest(COLUMNS, asdict(budget))


class RunCaches(GateData):
    """The cached logits and heuristics of a run, to train a gate on. No expert is loaded.

    Args:
        source: The folder of a finished `link-moe run`.
        fold: Which quarter of the validation links (0 to 3) is kept back to measure the gate; null for none.
    """

    def __init__(self, source: str, fold: int | None = 0) -> None:
        folder = RunFolder(source)
        manifest = folder.manifest()
        experts = manifest["config"]["experts"]
        budget = Budget(**manifest["config"]["budget"])
        sets = {}
        for name, pair_set in folder.pair_sets(manifest).items():
            logits = [
                read_cache(folder.logits_file(expert, name), pair_set, manifest["models"][expert]["digest"])
                for expert in experts
            ]
            heuristics = read_cache(folder.heuristics_file(name), pair_set, heuristics_digest(budget))
            sets[name] = CachedSet(pair_set, GateInputs.of(pair_set.graph, pair_set.pairs, logits, heuristics))
        super().__init__(experts, sets, fold)
        self.nodes = folder.nodes(manifest)
