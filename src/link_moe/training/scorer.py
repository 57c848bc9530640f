"""What experts and gates have in common when they score. It needs no Lightning, which takes seconds to import."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

import torch
from jsonargparse import ArgumentError, ArgumentParser
from torch import Tensor, nn

from link_moe.device.current import computing_on
from link_moe.errors import LinkMoeError, one_line, unknown_name
from link_moe.training.devices import full_precision

Options = dict[str, Any]


@cache  # it reads the source, and every model and checkpoint asks
def _parser(model_class: type) -> tuple[ArgumentParser, list[str]]:
    parser = ArgumentParser(exit_on_error=False)
    return parser, parser.add_class_arguments(model_class, fail_untyped=False)


def option_names(model_class: type) -> list[str]:
    """The constructor's arguments, with those that it passes on as `**kwargs`."""
    return _parser(model_class)[1]


def complete_options(name: str, model_class: type, given: Options) -> Options:
    """`given`, checked, with the defaults filled in."""
    parser, known = _parser(model_class)
    if not isinstance(given, Mapping):
        raise LinkMoeError(f"the options of {name} must be a mapping from names to values")
    for option in given:
        if option not in known:
            raise unknown_name(f"option of {name}", str(option), known)
    try:
        options = parser.parse_object(dict(given)).as_dict()
        json.dumps(options, allow_nan=False)  # as the manifest will
        model_class(**options)
    except (ArgumentError, TypeError, ValueError) as error:
        raise LinkMoeError(f"the options of {name}: {one_line(error)}") from error
    return options


MONITOR, LOSS = "valid/expected_mrr", "train/loss"
CHECKPOINT_FORMAT = 1


class PairScorer(nn.Module):
    """A model whose layers depend on the data. `Trainable` adds what a trainer needs."""

    max_epochs: int
    # Whether it learns by gradient descent. If not, a run calls `build` and `pretrain`, and starts no trainer.
    needs_trainer: ClassVar[bool] = True

    def __init__(self) -> None:
        super().__init__()
        self._blueprint: dict[str, Any] | None = None
        self._follower = torch.empty(0)  # some models have no weight that would tell their device

    @property
    def device(self) -> torch.device:
        return self._follower.device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._follower = fn(self._follower)
        return super()._apply(fn, recurse)

    @property
    def blueprint(self) -> dict[str, Any] | None:
        """The JSON facts about the data that the layers were made from, or None before they are."""
        return self._blueprint

    def construct(self, blueprint: dict[str, Any]) -> None:
        """Make the layers, unless they exist."""
        if self._blueprint is None:
            self._make_layers(blueprint)
            self._blueprint = blueprint

    def _make_layers(self, blueprint: dict[str, Any]) -> None:
        raise NotImplementedError

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        if was_training := self.training:  # a switch visits every layer, which a small batch would feel
            self.eval()
        try:
            with torch.no_grad(), full_precision(), computing_on(self.device):
                yield
        finally:
            if was_training:
                self.train()

    def _require_finite(self, logits: Tensor) -> Tensor:
        if not logits.isfinite().all():
            raise LinkMoeError(f"{type(self).__name__} gave a score that is not finite; try a lower learning rate")
        return logits


Model = TypeVar("Model", bound=PairScorer)
