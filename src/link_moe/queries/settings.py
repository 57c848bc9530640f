"""How queries are to be answered. Nothing heavy is imported, so bad settings are refused at once."""

from dataclasses import dataclass
from numbers import Integral

from link_moe.errors import LinkMoeError, unknown_name

ENGINES = ("beam", "fuzzy")
BEAM, TOP, PER_SHAPE = 16, 100, 50
MOST_PER_SHAPE, MOST_STEPS = 10_000, 1_000_000


@dataclass(frozen=True)
class Engine:
    name: str = "beam"
    expert: str | None = None
    beam: int = BEAM

    def __post_init__(self) -> None:
        if self.name not in ENGINES:
            raise unknown_name("engine", str(self.name), ENGINES)
        if self.name == "fuzzy" and self.expert is not None:
            raise LinkMoeError("the fuzzy engine always uses nbfnet; --expert is for the beam")
        require_count("--beam", self.beam)


def require_count(flag: str, count: object, most: int | None = None) -> None:
    if not isinstance(count, Integral) or int(count) < 1 or (most and int(count) > most):
        span = f"from 1 to {most:,}" if most else "of at least 1"
        raise LinkMoeError(f"{flag} takes a whole number {span}, not {count!r}")
