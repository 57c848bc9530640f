"""What link-moe's models need of DDP, beyond Lightning's defaults."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy

from link_moe.data.batches import drawn_seed
from link_moe.data.ranks import Ranks
from link_moe.digests import derived_seed


class AnyModelDDP(DDPStrategy):
    """Also for a model whose steps leave some parameters unused, or which has none."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        self._learned = [each for each in self.model.parameters() if each.requires_grad]
        if self._learned:
            super().configure_ddp()

    def backward(self, closure_loss: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
        """An empty sum gives every parameter a gradient. DDP's search for unused ones warns if it finds none."""
        nothing = sum(each.flatten()[:0].sum() for each in self._learned)
        return super().backward(closure_loss + nothing, *arguments, **keywords)


class RanksAgree(Callback):
    """The ranks build and pretrain alike, draw differently while they train, and end with the same buffers."""

    def setup(self, trainer: Trainer, model: Any, stage: str) -> None:
        Ranks.of(trainer).require_same(model._data_digest)
        torch.set_rng_state(trainer.strategy.broadcast(torch.get_rng_state()))

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        torch.manual_seed(derived_seed(drawn_seed(), f"rank {trainer.global_rank}"))

    def on_validation_start(self, trainer: Trainer, model: LightningModule) -> None:
        _take_first_ranks_buffers(model)

    def on_train_end(self, trainer: Trainer, model: LightningModule) -> None:
        _take_first_ranks_buffers(model)


def _take_first_ranks_buffers(model: LightningModule) -> None:
    """Each rank's batch norms have seen other pairs, and it is rank 0's that are saved."""
    for buffer in model.buffers():
        torch.distributed.broadcast(received := buffer.contiguous(), src=0)
        buffer.copy_(received)
