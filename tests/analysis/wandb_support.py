"""What the offline and the online tests of W&B share."""

import os
from contextlib import contextmanager

import pytest

from link_moe.training.trainer import Curves


def isolate_client(patch, home, **variables):
    """No account, no error reports, and no file outside the test's folders."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        patch.delenv(name)
    folders = {name: str(home / name) for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC")}
    for name, value in (folders | {"WANDB_ERROR_REPORTING": "false"} | variables).items():
        patch.setenv(name, value)


@contextmanager
def interrupting(class_name, epoch):
    """Ctrl-C as that model starts that epoch."""

    def interrupt(self, trainer, model):
        if (type(model).__name__, trainer.current_epoch) == (class_name, epoch):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Curves, "on_train_epoch_start", interrupt)
        yield
