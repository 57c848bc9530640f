"""The gate's inputs, from the caches of a finished run."""

from link_moe.errors import LinkMoeError
from link_moe.gate.data import GateData
from link_moe.gate.inputs import CachedSet, GateInputs, select_experts
from link_moe.run.cache import read_cache
from link_moe.run.folder import RunFolder
from link_moe.tasks.ranking import Role
from link_moe.tasks.split import UNSCORED


class RunCaches(GateData):
    """The cached logits and heuristics of a run, to train a gate on. No expert is loaded.

    Args:
        source: The folder of a finished `link-moe run`.
        fold: Which quarter of the validation links (0 to 3) is kept back to measure the gate; null for none.
        share: The paper's data in place of a fold: train on this share of the validation links and their negatives.
        experts: Combine only these of the run's experts.
    """

    def __init__(
        self, source: str, fold: int | None = 0, share: float | None = None, experts: list[str] | None = None
    ) -> None:
        folder = RunFolder(source)
        manifest = folder.manifest()
        cached = manifest["config"]["experts"]
        models, left_out = manifest["models"], manifest["config"]["left_out_on_new_nodes"]
        sets = {}
        for name, ranking_set in folder.ranking_sets(manifest).items():
            if name in UNSCORED:
                continue
            logits = [
                None
                if ranking_set.has_new_nodes and expert in left_out
                else read_cache(
                    folder.logits_file(expert, models[expert]["recipe"], name), ranking_set, models[expert]["digest"]
                )
                for expert in cached
            ]
            heuristics = read_cache(folder.heuristics_file(name), ranking_set, manifest["heuristics"])
            sets[name] = CachedSet(ranking_set, GateInputs.of(ranking_set.graph, ranking_set.pairs, logits, heuristics))
        if experts is not None:  # choosing copies the logits
            cached, sets = select_experts(cached, sets, experts)
        super().__init__(cached, sets, fold, share, left_out)
        if self.fold is not None and self.fold >= len(self._links.ranking_set.rows(Role.POSITIVE)):
            raise LinkMoeError(f"{source}: has too few validation links for a fold {fold}; choose a lower one")
        self.nodes = folder.nodes(manifest)
