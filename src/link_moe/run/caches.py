"""A finished run as the data of a gate."""

from link_moe.errors import LinkMoeError
from link_moe.gate.data import GateData
from link_moe.gate.inputs import select_experts
from link_moe.run.folder import Run
from link_moe.tasks.ranking import Role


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
        run = Run.open(source)
        names, sets = run.manifest.config.experts, {name: run.cached(name) for name in run.split.scored_sets}
        if experts is not None:  # choosing copies the logits
            names, sets = select_experts(names, sets, experts)
        config = run.manifest.config
        super().__init__(names, sets, fold, share, config.left_out_on_new_nodes, run.heuristics, config.training_free)
        if self.fold is not None and self.fold >= len(self._links.ranking_set.rows(Role.POSITIVE)):
            raise LinkMoeError(f"{source}: has too few validation links for a fold {fold}; choose a lower one")
        self.nodes = run.split.nodes
