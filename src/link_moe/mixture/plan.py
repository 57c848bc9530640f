"""What a user asks of a run, beyond its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from link_moe.errors import unknown_name
from link_moe.nn.options import Options

GATE_LINKS = ("valid", "train")


@dataclass(frozen=True)
class Plan:
    """Each attribute is the flag of that name, but for `lists`: whether recommendations are measured too."""

    experts: str | Sequence[str] | None = None
    preset: str = "fast"
    seed: int = 0
    options: Mapping[str, Options] = field(default_factory=dict)
    gate_links: str = "valid"
    checkpoints: Sequence[str | Path] = ()
    accelerator: str = "cpu"
    precision: str | None = None
    lists: bool = True

    def __post_init__(self) -> None:
        if self.gate_links not in GATE_LINKS:
            raise unknown_name("choice of --gate-links", str(self.gate_links), GATE_LINKS)
