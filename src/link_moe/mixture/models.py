"""A run's models: each is found in the folder, or trained and saved there."""

import logging
import time
from collections.abc import Callable
from functools import partial

from lightning import LightningDataModule

from link_moe.digests import derived_seed, digest
from link_moe.errors import LinkMoeError
from link_moe.mixture.folder import RunFolder
from link_moe.mixture.plan import Plan
from link_moe.mixture.stored_models import code_digest, read_model, write_model
from link_moe.mixture.training_logs import write_training_log
from link_moe.nn.curves import Curves
from link_moe.nn.options import Options
from link_moe.nn.scorer import Model
from link_moe.nn.training import train

log = logging.getLogger(__name__)


class Models:
    """`records` holds each model's recipe and digest, for the manifest."""

    def __init__(self, folder: RunFolder, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self.records: dict[str, dict[str, str]] = {}

    def trained(
        self,
        name: str,
        model_class: type[Model],
        options: Options,
        data: LightningDataModule,
        data_digest: str,
        advance: Callable[[], None],
    ) -> Model:
        seed = derived_seed(self.plan.seed, name)
        recipe = digest(name, options, seed, data_digest, code_digest(model_class))
        path = self.folder.weights_file(name, recipe)
        if path.exists():
            try:
                model, model_digest = read_model(path, model_class)
            except LinkMoeError as error:
                log.warning("%s; training it again", error)
            else:
                log.info("%s is already trained", name)
                self.records[name] = {"recipe": recipe, "digest": model_digest}
                return model
        curves, start = Curves(), time.perf_counter()
        model = train(partial(model_class, **options), data, seed, advance, callbacks=[curves])
        cost = {"seconds": time.perf_counter() - start, "parameters": sum(each.numel() for each in model.parameters())}
        write_training_log(self.folder, name, recipe, curves.table(), cost)
        self.records[name] = {"recipe": recipe, "digest": write_model(path, model, options, recipe)}
        return model
