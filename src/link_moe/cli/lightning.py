"""`fit`, `validate`, `test` and `predict`: Lightning's CLI, for one expert, a gate or the end-to-end model."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd
import torch
import yaml
from lightning import Trainer
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from link_moe.cli.arguments import Parser
from link_moe.cli.commands import short_name, spare_inputs
from link_moe.cli.launching import ending_other_ranks, own_rank, placement, require_a_device_for_each_process
from link_moe.cli.ranks import rank_zero_speaks
from link_moe.cli.terminal import print_table
from link_moe.errors import LinkMoeError, flags_spelled, one_line
from link_moe.experts.base import Expert
from link_moe.experts.registry import expert_class, registered_spelling
from link_moe.files import changing, reading
from link_moe.io.output import scored_columns, write_table
from link_moe.run.caches import RunCaches
from link_moe.training.data_module import LinkDataModule, data_argument
from link_moe.training.model_names import MIXTURES, class_path, current_name, registered_name, stored_name
from link_moe.training.scorer import MONITOR
from link_moe.training.trainable import Trainable
from link_moe.training.trainer import signals_passed_on, without_lightning_greetings

log = logging.getLogger(__name__)

_CONFIG_FLAGS = ("-c", "--config")
_MODEL_FLAGS = ("--model", "--model.class_path", "--model.help")


def with_class_paths(arguments: list[str]) -> tuple[list[str], str | None, Path | None]:
    """The arguments with import paths in place of short names, the model's import path, and the file that names it."""
    words = [part for word in arguments for part in _split_flag(word)]
    model = file = None
    for place, flag in enumerate(words[:-1]):
        if flag in _MODEL_FLAGS:
            model = words[place + 1] = _import_path(words[place + 1])
        elif flag in _CONFIG_FLAGS:
            config = _read_config(path := Path(words[place + 1]))
            if isinstance(config.get("model"), str):
                config["model"] = {"class_path": config["model"]}
            if isinstance(config.get("model"), dict) and "class_path" in config["model"]:
                model = config["model"]["class_path"] = _import_path(str(config["model"]["class_path"]))
                file = path
            # The parser takes a configuration inline too, but as YAML, which refuses JSON's escape of an emoji.
            words[place + 1] = json.dumps(config, default=str, ensure_ascii=False)
    return words, model, file


def _split_flag(word: str) -> list[str]:
    flag, equals, value = word.partition("=")
    return [flag, value] if equals and flag in _CONFIG_FLAGS + _MODEL_FLAGS else [word]


def _import_path(name: str) -> str:
    name = current_name(name)
    if "." in name:
        return name
    return MIXTURES.get(name.lower()) or class_path(expert_class(registered_spelling(name)))


def _read_config(path: Path) -> dict:
    with reading(path, "YAML"):
        config = yaml.safe_load(path.read_bytes())
    if not isinstance(config, dict):
        raise LinkMoeError(f"{path}: expected a mapping with keys such as model, data and trainer")
    return config


def best_and_last(monitor: str | None, root: str, resumed: str | None) -> list[ModelCheckpoint]:
    """A fit that resumes from one of its own checkpoints writes beside it, where its best epoch so far is."""
    folder = None if resumed is None else Path(resumed).resolve().parent
    if folder and not (folder.name == "checkpoints" and folder.is_relative_to(Path(root).resolve())):
        folder = None
    best = _BestCheckpoint(folder, "best", monitor, mode="max", enable_version_counter=False)
    return [best, ModelCheckpoint(folder, "last", enable_version_counter=False)]


class _BestCheckpoint(ModelCheckpoint):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning forgets the best score unless the folder is spelled as before, so the saved paths are respelled."""
        best = Path(self.dirpath or "", "best.ckpt")
        paths = dict.fromkeys(("best_model_path", "kth_best_model_path"), str(best))
        scores = {str(best): score for score in state_dict["best_k_models"].values()}
        if best.exists():
            super().load_state_dict(state_dict | paths | {"dirpath": self.dirpath, "best_k_models": scores})


# Advice that does not apply to these loaders, and deprecations inside Lightning itself.
_NOISE = (
    "LightningCLI's args parameter",
    ".*number of training batches",
    "Total length of `list` across ranks is zero",
    ".*LeafSpec",
    ".*will run with no optimizer",
    "The `srun` command is available",
    "The dirpath has changed",  # said of the last checkpoint, which has no score to keep
    "Checkpoint directory .* exists and is not empty",
    "You have overridden `transfer_batch_to_device`",
    r"It is recommended to use `self.log\('(valid|test|load|gate)/",  # every rank has the same metrics
    r"(?s).*(JsonargparseDeprecationWarning|will be removed in v5)",
)


@rank_zero_speaks(own_rank)
def run_lightning(command: str, arguments: list[str]) -> None:
    arguments, model, config_file = with_class_paths(arguments)
    is_gate = model in (MIXTURES["gate"], MIXTURES["paper_gate"])
    with flags_spelled(_as_data_flag, arguments), without_lightning_greetings(), warnings.catch_warnings():
        for message in _NOISE:
            warnings.filterwarnings("ignore", message)
        _CLI(
            command,
            arguments,
            config_file,
            model_class=Trainable,
            datamodule_class=RunCaches if is_gate else LinkDataModule,
            subclass_mode_model=True,
            parser_class=_Parser,
            parser_kwargs={"prog": "link-moe"},
            seed_everything_default=0,
            trainer_defaults={
                "accelerator": "cpu",
                "devices": 1,
                "num_sanity_val_steps": 0,
                "enable_progress_bar": sys.stderr.isatty(),
                "enable_model_summary": False,
            },
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # which would put import paths in the checkpoint
        )


def _as_data_flag(name: str, value: str | None) -> str | None:
    """Here what `run` calls `--bipartite` is `--data.bipartite`."""
    if data_argument(name) not in signature(LinkDataModule).parameters:
        return None
    return f"--data.{data_argument(name)} {value or ''}".rstrip()


class _Parser(Parser, LightningArgumentParser):
    def save(self, namespace: Any, path: Any, *_: Any, **__: Any) -> None:
        """With the model's registered name, and in UTF-8 where jsonargparse would use the system's encoding."""
        text, model = self.dump(namespace, skip_unset=False), namespace.model.class_path
        if name := registered_name(resolve_name(model)):
            text = text.replace(f"class_path: {model}\n", f"class_path: {name}\n", 1)
        with get_filesystem(path).open(path, "wb") as file:
            file.write(text.encode())


class _CLI(LightningCLI):
    model: Trainable

    def __init__(self, command: str, arguments: list[str], config_file: Path | None, **kwargs: Any) -> None:
        self._command, self._config_file = command, config_file
        super().__init__(args=[command, *arguments], **kwargs)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self._command == "predict":
            parser.add_argument("--out", metavar="FILE", help="Where to write the CSV; by default standard output.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        given = self._given
        model_class = resolve_name(given.model.class_path)
        if given.trainer.default_root_dir is None:
            data = short_name(given.data.source) + (f"-seed{given.data.seed}" if given.data.get("seed") else "")
            given.trainer.default_root_dir = str(Path("runs", "fit", data, model_class.__name__.lower()))
        if given.ckpt_path in ("best", "last") or (given.ckpt_path is None and self._command != "fit"):
            root = Path(given.trainer.default_root_dir)
            if self._config_file and self._config_file.with_name("checkpoints").is_dir():  # the one that `fit` saved
                root = self._config_file.parent
            given.ckpt_path = _newest(root, f"{given.ckpt_path or 'best'}.ckpt")
        if given.ckpt_path is not None:
            _adopt_options(Path(given.ckpt_path), model_class, given.model.get("init_args", {}), args)

    def _parse_ckpt_path(self) -> None:
        """Lightning's own lets a checkpoint override the user's options without a word."""

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except (ValueError, MisconfigurationException) as error:  # a constructor's objection to its arguments
            raise LinkMoeError(one_line(error)) from error

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = self.config_init[self._command].trainer
        if given.max_epochs is None:
            kwargs["max_epochs"] = self.model.max_epochs
        if given.logger is not False:
            kwargs["logger"] = loggers = [] if given.logger is True else _listed(given.logger)
            if not any(isinstance(each, CSVLogger) for each in loggers):
                loggers.insert(0, CSVLogger(given.default_root_dir, name=""))  # the first one places the checkpoints
        callbacks = _listed(given.callbacks)
        if given.enable_checkpointing is not False and not any(isinstance(each, ModelCheckpoint) for each in callbacks):
            # No gate leaves the choice of an epoch to Lightning, so its best is its last.
            monitor = MONITOR if isinstance(self.model, Expert) else None
            resumed = self._given.ckpt_path if self._command == "fit" else None
            kwargs["callbacks"] = [*callbacks, *best_and_last(monitor, given.default_root_dir, resumed)]
        trainer = super().instantiate_trainer(**kwargs | placement(given))
        require_a_device_for_each_process(trainer)
        return trainer

    def fit(self, **kwargs: Any) -> None:
        self._run("fit", kwargs)
        best = self.trainer.checkpoint_callback
        if isinstance(best, ModelCheckpoint) and best.best_model_path:
            value = self.trainer.callback_metrics.get(MONITOR) if best.monitor is None else best.best_model_score
            rows = [] if value is None else [(best.monitor or MONITOR, f"{float(value):.4f}")]
            self._print([*rows, ("checkpoint", best.best_model_path)])

    def validate(self, **kwargs: Any) -> None:
        self._measure("validate", kwargs)

    def test(self, **kwargs: Any) -> None:
        self._measure("test", kwargs)

    def predict(self, **kwargs: Any) -> None:
        data = self._given.data
        spare_inputs(self._given.out, data.source, data.get("pairs"), data.get("features"), kwargs["ckpt_path"])
        [(pairs, logits)] = self._run("predict", kwargs | {"return_predictions": True})
        if not self.trainer.is_global_zero:
            return
        table = pd.DataFrame(scored_columns(self.datamodule.nodes, pairs, logits.numpy()))
        write_table(table, self._given.out)

    @property
    def _given(self) -> Any:
        return self.config[self._command]

    def _measure(self, command: str, kwargs: dict[str, Any]) -> None:
        for found in self._run(command, kwargs | {"verbose": False}):
            self._print([(name, f"{value:.4f}") for name, value in found.items()])

    def _print(self, rows: list[tuple[str, str]]) -> None:
        if self.trainer.is_global_zero:
            print_table(rows)

    def _run(self, command: str, kwargs: dict[str, Any]) -> Any:
        try:
            # Lightning's progress is on standard output.
            with (
                changing(Path(self.trainer.default_root_dir)),
                redirect_stdout(sys.stderr),
                _finishing_wandb(self.trainer),
                ending_other_ranks(self.trainer),
                signals_passed_on(self.trainer),
            ):
                result = getattr(self.trainer, command)(**kwargs | {"weights_only": True})
        except MisconfigurationException as error:
            raise LinkMoeError(one_line(error)) from error
        if MONITOR in self.trainer.callback_metrics:
            log.info("The validation metrics are optimistic: those links chose the experts' epochs.")
        return result


@contextmanager
def _finishing_wandb(trainer: Trainer) -> Iterator[None]:
    """Of a run that is still open at exit, W&B's own process prints a note on standard output, after the results."""
    if not any(isinstance(each, WandbLogger) for each in trainer.loggers):
        yield
        return
    import wandb

    status = 1
    try:
        yield
        status = 0
    except wandb.Error as error:
        raise LinkMoeError(f"W&B: {one_line(error)}") from error
    finally:
        wandb.finish(status)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] * bool(given)


def _newest(root: Path, name: str) -> str:
    found = max(root.rglob(name), key=lambda path: path.stat().st_mtime, default=None)
    if found is None:
        raise LinkMoeError(f"{root}: holds no {name}; run `link-moe fit` first, or give --ckpt_path")
    log.info("using %s", found)
    return str(found)


def _adopt_options(path: Path, model_class: type, options: Any, arguments: list[str]) -> None:
    """Put the checkpoint's options into `options`, unless a flag asks for another value."""
    with reading(path, "a link-moe checkpoint"):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        saved_name, saved = checkpoint["link_moe"]["model"], checkpoint.get("hyper_parameters", {})
    if saved_name != model_class.__name__ and current_name(saved_name) != stored_name(model_class):
        raise LinkMoeError(f"{path}: holds {current_name(saved_name)}, not {stored_name(model_class)}")
    flags = {word.partition("=")[0] for word in arguments}
    for name, value in saved.items():
        if name in options and options[name] != value:
            if flags & {f"--model.{name}", f"--model.init_args.{name}"}:
                raise LinkMoeError(f"{path}: was trained with {name}={value}, so it cannot take {options[name]}")
            log.warning("%s: using its %s=%s, not %s", path, name, value, options[name])
            options[name] = value
