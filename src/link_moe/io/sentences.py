"""Text as the vectors of a pretrained sentence model."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from link_moe.errors import LinkMoeError, one_line

log = logging.getLogger(__name__)

_FETCH = "; nothing is downloaded unasked, so run `hf download {} --revision {}`"


@dataclass(frozen=True)
class Sentences:
    """A model on the Hugging Face Hub, with the commit that was used, or a folder."""

    model: str
    revision: str | None

    @classmethod
    def fit(cls, name: str) -> "Sentences":
        """The user has named the model, so this alone may download it."""
        loaded = _loaded(name, None, is_folder := Path(name).is_dir())
        if is_folder:
            return cls(name, None)
        from huggingface_hub import try_to_load_from_cache

        name = loaded.transformers_model.config.name_or_path
        return cls(name, Path(str(try_to_load_from_cache(name, "config.json"))).parent.name)  # the cache's snapshot

    def block(self, values: np.ndarray) -> sparse.csr_array:
        texts, places = np.unique(values, return_inverse=True)
        log.info("embedding %s texts with %s", f"{len(texts):,}", self.model)
        vectors = _loaded(self.model, self.revision, True).encode(
            texts.tolist(), normalize_embeddings=True, show_progress_bar=False
        )
        return sparse.csr_array((vectors * (texts != "")[:, None])[places])


@lru_cache(1)
def _loaded(name: str, revision: str | None, is_here: bool) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise LinkMoeError("--text-model needs an extra: pip install 'link-moe[text]'") from error
    try:
        safely: dict[str, Any] = {"trust_remote_code": False, "model_kwargs": {"use_safetensors": True}}
        return SentenceTransformer(name, device="cpu", revision=revision, local_files_only=is_here, **safely)
    except Exception as error:  # the hub, the network and a damaged file each fail in their own way
        fetch = _FETCH.format(name, revision) * bool(revision)
        raise LinkMoeError(f"the text model {name!r} does not load ({one_line(error)[:160]}){fetch}") from error
