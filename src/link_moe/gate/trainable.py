"""A gate as a Lightning module."""

from torch import Tensor

from link_moe.errors import LinkMoeError
from link_moe.gate.base import Gate
from link_moe.gate.data import GateData
from link_moe.gate.inputs import CachedSet
from link_moe.tasks.ranking import RankingSet
from link_moe.training.trainable import Trainable


class TrainableGate(Gate, Trainable):
    """It learns from a run's caches."""

    @property
    def _data(self) -> GateData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, GateData):
            raise LinkMoeError("the gate trains on a run's caches: give the run folder as --data.source")
        return data

    def _held_out(self, batch: CachedSet) -> tuple[RankingSet, Tensor]:
        self._ranks.require_same(lambda: batch.ranking_set.digest)
        return batch.ranking_set, self._score(batch.inputs, self._ranks)

    def _data_digest(self) -> str:
        return self._data.digest
