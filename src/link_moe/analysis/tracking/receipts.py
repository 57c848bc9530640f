"""`wandb.json`: which W&B runs stand for a run folder's models, and which of them are complete."""

from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import uuid4

from link_moe.digests import digest
from link_moe.files import read_json, write_json
from link_moe.mixture.progress import Outline

_LONGEST_TITLE = 80  # W&B limits the length of a group's name


@dataclass
class _Entry:
    group: str
    contents: str | None = None  # a digest of the finished mixture
    run_ids: dict[str, str] = field(default_factory=dict)
    sent: list[str] = field(default_factory=list)


class Receipt:
    """One mixture at one destination. A change is saved at once, and the file's other entries stay as they are."""

    def __init__(self, outline: Outline, title: str, destination: Any) -> None:
        self.file, self._title = outline.folder / "wandb.json", title[:_LONGEST_TITLE]
        self._key = digest(destination, title, outline.options, outline.expert_recipes, outline.pair_digests)
        saved = self._entries().get(self._key)
        self._entry = self._new_entry() if saved is None else _Entry(**saved)

    @property
    def group(self) -> str:
        return self._entry.group

    @property
    def is_settled(self) -> bool:
        return self._entry.contents is not None

    def settle(self, contents: str) -> None:
        """The same outline can end in other weights or tables, which are then a group of their own."""
        if self._entry.contents != contents:
            self._entry = self._new_entry() if self.is_settled else self._entry
            self._entry.contents = contents
            self._save()

    def run_id(self, name: str) -> str | None:
        return self._entry.run_ids.get(name)

    def new_run_id(self, name: str) -> str:
        self._entry.run_ids[name] = uuid4().hex[:12]
        self._save()
        return self._entry.run_ids[name]

    def is_sent(self, name: str) -> bool:
        return name in self._entry.sent

    def mark_sent(self, name: str) -> None:
        self._entry.sent.append(name)
        self._save()

    def _new_entry(self) -> _Entry:
        return _Entry(f"{self._title}-{uuid4().hex[:8]}")

    def _entries(self) -> dict[str, Any]:
        return read_json(self.file) if self.file.exists() else {}

    def _save(self) -> None:
        write_json(self.file, self._entries() | {self._key: asdict(self._entry)})
