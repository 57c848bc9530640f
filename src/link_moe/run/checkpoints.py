"""Experts that `link-moe fit` trained, to join a run as they are."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from link_moe.errors import LinkMoeError
from link_moe.experts.model import LinkModel
from link_moe.experts.registry import scoring_class
from link_moe.files import reading
from link_moe.run.storage import rebuilt
from link_moe.training.model_names import current_name, installed_experts
from link_moe.training.scorer import CHECKPOINT_FORMAT, Options, complete_options


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    name: str
    options: Options
    data_digest: str
    expert: LinkModel

    def require_data(self, training_digest: str, data: str) -> None:
        """Another split's held-out links may have been this expert's training links."""
        if self.data_digest != training_digest:
            raise LinkMoeError(
                f"{self.path}: was not trained on this split of {data}; "
                "give `fit` and `run` the same data, features and seed"
            )


def read_checkpoints(paths: Iterable[str | Path] | str | Path) -> dict[str, Checkpoint]:
    """By registry name. Reading executes nothing from the files."""
    found: dict[str, Checkpoint] = {}
    for path in [paths] if isinstance(paths, str | Path) else paths:
        checkpoint = _read(Path(path))
        if earlier := found.get(checkpoint.name):
            raise LinkMoeError(f"{path}: holds {checkpoint.name}, as {earlier.path} does; a run takes each expert once")
        found[checkpoint.name] = checkpoint
    return found


def _read(path: Path) -> Checkpoint:
    with reading(path, "a checkpoint of `link-moe fit`"):
        saved = torch.load(path, map_location="cpu", weights_only=True)
        header = saved.get("link_moe") if isinstance(saved, dict) else None
        if not isinstance(header, dict) or header.get("format") != CHECKPOINT_FORMAT:
            raise LinkMoeError(f"{path}: is not a checkpoint of `link-moe fit` in format {CHECKPOINT_FORMAT}")
        name = _registry_name(path, header["model"])
        try:
            options = complete_options(name, scoring_class(name), saved.get("hyper_parameters", {}))
        except LinkMoeError as error:
            raise LinkMoeError(f"{path}: {error}") from error
        expert = rebuilt(scoring_class(name), header | {"options": options, "state": saved["state_dict"]}, path)
        return Checkpoint(path, name, options, header["data"], expert)


def _registry_name(path: Path, stored: str) -> str:
    """A plugin's checkpoint may record the name of its class."""
    entries = installed_experts()
    if (name := current_name(stored)) in entries.names:
        return name
    names = sorted({entry.name for entry in entries if entry.attr == stored})
    if not names:
        raise LinkMoeError(f"{path}: holds a {stored!r}, which is not an installed expert")
    if len(names) > 1:
        raise LinkMoeError(f"{path}: holds a {stored!r}, which could be any of the experts {', '.join(names)}")
    return names[0]


def require_same_options(checkpoint: Checkpoint, given: Options) -> None:
    asked = complete_options(checkpoint.name, type(checkpoint.expert), given) if given else {}
    for option in given:
        if asked[option] != (saved := checkpoint.options[option]):
            raise LinkMoeError(
                f"{checkpoint.path}: was trained with {option}={saved}, so it cannot take {asked[option]}"
            )
