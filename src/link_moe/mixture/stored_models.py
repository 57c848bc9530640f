"""Trained weights on disk: tensors and JSON values, so that opening them executes nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from link_moe.digests import digest
from link_moe.files import reading, writing
from link_moe.mixture.stored_data import require_digest
from link_moe.nn.scorer import Model, PairScorer


def write_model(path: Path, model: PairScorer, options: dict[str, Any]) -> str:
    """Returns the model's digest."""
    saved: dict[str, Any] = {
        "options": options,
        "blueprint": model.blueprint,
        "state": dict(model.state_dict()),
    }
    saved["digest"] = _digest_of(saved)
    with writing(path) as file:
        torch.save(saved, file)
    return saved["digest"]


def read_model(path: Path, model_class: Callable[..., Model], expected: str | None = None) -> tuple[Model, str]:
    """The model, ready to score, and its digest."""
    with reading(path, "a model's weights"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        require_digest(path, _digest_of(saved), expected or saved["digest"])
        with torch.random.fork_rng(devices=[]):
            model = model_class(**saved["options"])
            model.construct(saved["blueprint"])
        model.load_state_dict(saved["state"])
    return model.eval(), saved["digest"]


def _digest_of(saved: dict[str, Any]) -> str:
    state: dict[str, torch.Tensor] = saved["state"]
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in state.items()}
    contents = (state[name].cpu().contiguous().flatten().view(torch.uint8).numpy() for name in sorted(state))
    return digest(saved["options"], saved["blueprint"], layout, *contents)
