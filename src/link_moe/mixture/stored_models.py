"""Trained weights on disk: tensors and JSON values, so that opening them executes nothing."""

import inspect
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from link_moe.digests import digest
from link_moe.files import reading, writing
from link_moe.mixture.stored_data import require_digest
from link_moe.nn.scorer import Model, PairScorer


def code_digest(model_class: type[PairScorer]) -> str:
    """Of link-moe's version and of the files that define the class, so that an edited model is trained again."""
    files = [Path(inspect.getfile(base)) for base in model_class.__mro__ if issubclass(base, PairScorer)]
    return digest(version("link-moe"), *(np.fromfile(file, np.uint8) for file in files))


def write_model(path: Path, model: PairScorer, options: dict[str, Any], recipe: str) -> str:
    """Returns the model's digest. The recipe tells apart models without weights."""
    saved: dict[str, Any] = {
        "recipe": recipe,
        "options": options,
        "blueprint": model.blueprint,
        "state": {name: tensor.cpu() for name, tensor in model.state_dict().items()},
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
        return rebuilt(model_class, saved["options"], saved["blueprint"], saved["state"]), saved["digest"]


def rebuilt(
    model_class: Callable[..., Model], options: dict[str, Any], blueprint: dict[str, Any], state: dict[str, Any]
) -> Model:
    with torch.random.fork_rng(devices=[]):
        model = model_class(**options)
        model.construct(blueprint)
    model.load_state_dict(state)
    return model.eval()


def weights_digest(model: PairScorer) -> str:
    return _digest_of({"recipe": None, "options": None, "blueprint": model.blueprint, "state": model.state_dict()})


def _digest_of(saved: dict[str, Any]) -> str:
    state: dict[str, torch.Tensor] = saved["state"]
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in state.items()}
    contents = (state[name].cpu().contiguous().flatten().view(torch.uint8).numpy() for name in sorted(state))
    return digest(saved["recipe"], saved["options"], saved["blueprint"], layout, *contents)
