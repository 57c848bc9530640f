"""Training a run's gate, and the fold models behind its validation figures."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from link_moe.digests import derived_seed
from link_moe.gate.base import Gate
from link_moe.gate.data import GateData
from link_moe.gate.folds import FOLDS, folds_of
from link_moe.gate.inputs import CachedSet
from link_moe.gate.module import GateModule
from link_moe.processes import job
from link_moe.progress import Progress
from link_moe.run.models import Models
from link_moe.run.schema import GATE
from link_moe.training.scorer import Options
from link_moe.training.trainer import train

_MOST_FOLD_STEPS = 100  # the fold models give only the validation figures


def trained_gate(
    models: Models, options: Options, without: Callable[..., GateData], heuristics_key: str, progress: Progress
) -> tuple[Gate, np.ndarray]:
    """And the gated scores of the validation pairs, each from a gate that never saw it.

    `without(fold=...)` gives the data that lack one fold of the validation links, or none.
    """
    fold_models, data = FOLDS * (models.plan.gate_links == "valid"), without(fold=None)
    with progress(GATE, (fold_models + 1) * options["max_epochs"]) as advance:
        gate, valid = models.gate(options, data, heuristics_key, advance), data.sets["valid"]

        @cache
        def blind_to(fold: int) -> Gate:
            if not fold_models:
                return gate
            make, seed = partial(GateModule, **options), derived_seed(models.plan.seed, GATE)
            rest = without(fold=fold)
            epochs = min(options["max_epochs"], math.ceil(_MOST_FOLD_STEPS / len(rest.batches)))
            return train(make, rest, seed, advance, False, epochs, hardware=models.hardware)

        compute = partial(_out_of_fold, blind_to, valid)
        return gate, models.run.kept_logits(GATE, models.stored[GATE], valid.ranking_set, compute)


def _out_of_fold(blind_to: Callable[[int], Gate], valid: CachedSet, chunk: slice) -> np.ndarray:
    rows = np.arange(*chunk.indices(len(valid.inputs)))
    logits, folds = np.empty(len(rows)), folds_of(valid.ranking_set, chunk)

    def scored(fold: int) -> np.ndarray:
        own = rows[folds == fold]
        return blind_to(fold).score(valid.inputs.take(own)).numpy() if len(own) else np.empty(0)

    for fold, found in enumerate(job().mapped(scored, range(FOLDS))):
        logits[folds == fold] = found
    return logits
