"""The checkpoints of `fit`: the best epoch and the last, across any number of resumptions."""

from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint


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
