"""Letting a Lightning configuration name its model as the registry does: `ncnc`, `gate` or `end_to_end`."""

import json
from pathlib import Path

import yaml

from link_moe.errors import LinkMoeError
from link_moe.experts.registry import expert_class
from link_moe.files import reading
from link_moe.gate.module import GateModule
from link_moe.gate.paper import PaperGate
from link_moe.mixture.end_to_end import EndToEndModule
from link_moe.mixture.settings import GATE, registered_spelling

_MIXTURES = {GATE: GateModule, "paper_gate": PaperGate, "end_to_end": EndToEndModule}
_CONFIG_FLAGS = ("-c", "--config")
_MODEL_FLAGS = ("--model", "--model.class_path", "--model.help")


def with_class_paths(arguments: list[str]) -> tuple[list[str], str | None, Path | None]:
    """The arguments with import paths in place of short names, the model's import path, and the file that names it."""
    words = [part for word in arguments for part in _split_flag(word)]
    model = file = None
    for place, flag in enumerate(words[:-1]):
        if flag in _MODEL_FLAGS:
            model = words[place + 1] = _class_path(words[place + 1])
        elif flag in _CONFIG_FLAGS:
            config = _read_config(path := Path(words[place + 1]))
            if isinstance(config.get("model"), str):
                config["model"] = {"class_path": config["model"]}
            if isinstance(config.get("model"), dict) and "class_path" in config["model"]:
                model = config["model"]["class_path"] = _class_path(str(config["model"]["class_path"]))
                file = path
            # The parser takes a configuration inline too, but as YAML, which refuses JSON's escape of an emoji.
            words[place + 1] = json.dumps(config, default=str, ensure_ascii=False)
    return words, model, file


def _split_flag(word: str) -> list[str]:
    flag, equals, value = word.partition("=")
    return [flag, value] if equals and flag in _CONFIG_FLAGS + _MODEL_FLAGS else [word]


def _class_path(name: str) -> str:
    if "." in name:
        return name
    found = _MIXTURES.get(name.lower()) or expert_class(registered_spelling(name))
    return f"{found.__module__}.{found.__qualname__}"


def _read_config(path: Path) -> dict:
    with reading(path, "YAML"):
        config = yaml.safe_load(path.read_bytes())
    if not isinstance(config, dict):
        raise LinkMoeError(f"{path}: expected a mapping with keys such as model, data and trainer")
    return config
