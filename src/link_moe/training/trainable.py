"""What experts and gates have in common as Lightning modules: checkpoints, metrics and DDP."""

from typing import Any, TypeVar

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import Precision
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor

from link_moe.digests import derived_seed
from link_moe.errors import LinkMoeError
from link_moe.graph import Pairs
from link_moe.kernels.compiling import drawn_seed
from link_moe.processes import Ranks
from link_moe.tasks.metrics import evaluate
from link_moe.tasks.ranking import RankingSet
from link_moe.training.model_names import stored_name
from link_moe.training.scorer import CHECKPOINT_FORMAT, MONITOR, PairScorer, option_names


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


class Trainable(LightningModule, PairScorer):
    """A `PairScorer` that Lightning trains, and measures on whole sets of pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters()

    def _held_out(self, batch: Any) -> tuple[RankingSet, Tensor]:
        """An evaluation batch's pairs, and the logits of them all, though the ranks share the work."""
        raise NotImplementedError

    def _data_digest(self) -> str:
        """Of what the trainer's data module trains and validates on."""
        raise NotImplementedError

    @property
    def _ranks(self) -> Ranks:
        return Ranks.of(self._trainer)

    def configure_callbacks(self) -> list[Callback]:
        return [RanksAgree()] if self._ranks.size > 1 else []

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning refuses a fused optimiser in any mixed precision, though only float16 scales the gradients."""
        precision = self.trainer.precision_plugin
        if getattr(precision, "scaler", None) is not None:  # an expert's own `clip_norm` would be wrong as well
            raise LinkMoeError("the precision 16-mixed is not supported; choose bf16-mixed or 32-true")
        algorithm = GradClipAlgorithmType(gradient_clip_algorithm or "norm")
        Precision.clip_gradients(precision, optimizer, gradient_clip_val or 0, algorithm)

    def _log_loss(self, loss: Tensor, num_links: int) -> None:
        """It adds up on the device, and the ranks' sums meet once an epoch."""
        self.log("train/loss", loss, on_step=False, on_epoch=True, batch_size=num_links, sync_dist=True)

    def validation_step(self, batch: Any) -> None:
        self._log_figures("valid", batch)

    def test_step(self, batch: Any) -> None:
        self._log_figures("test", batch)

    def predict_step(self, batch: Any) -> tuple[Pairs, Tensor]:
        ranking_set, logits = self._held_out(batch)
        return ranking_set.pairs, logits

    def _log_figures(self, stage: str, batch: Any) -> None:
        found = {f"{stage}/{name}": value for name, value in evaluate(*self._held_out(batch)).items()}
        if MONITOR in found:
            self.log(MONITOR, found.pop(MONITOR), batch_size=1, prog_bar=True)
        # Lightning takes milliseconds for each value, which adds up over epochs that nothing records.
        if self.trainer.loggers or self.trainer.state.fn != TrainerFn.FITTING:
            self.log_dict(found, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["link_moe"] = {
            "format": CHECKPOINT_FORMAT,
            "model": stored_name(type(self)),
            "blueprint": self._blueprint,
            "data": self._data_digest(),
        }
        # Lightning also collects the arguments of base classes, which a subclass may not accept.
        model_class: type = type(self)
        accepted = option_names(model_class)
        checkpoint["hyper_parameters"] = {name: value for name, value in self.hparams.items() if name in accepted}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("link_moe", {})
        if saved.get("format") != CHECKPOINT_FORMAT:
            raise LinkMoeError(f"the checkpoint is not in link-moe's format {CHECKPOINT_FORMAT}")
        # Another split's held-out links may have been this model's training links.
        if self._trainer is not None and saved["data"] != self._data_digest():
            raise LinkMoeError("the checkpoint was trained on other data, or on another split of them")
        self.construct(saved["blueprint"])

    def _with_cosine_decay(self, optimizer: torch.optim.Optimizer) -> Any:
        """For `configure_optimizers`: the learning rate falls to zero by the last epoch."""
        limit = self.trainer.max_epochs
        epochs = limit if limit and limit > 0 else self.max_epochs
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)]


Module = TypeVar("Module", bound=Trainable)
