"""What a user says about the data, beyond where they are."""

from dataclasses import dataclass, fields

from link_moe.errors import LinkMoeError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each attribute is the flag of that name, and None leaves it to the file.

    A column is given by its name, or by its number from 1.
    """

    source: str | int | None = None
    target: str | int | None = None
    time: str | int | None = None
    relation: str | int | None = None
    label: str | int | None = None
    directed: bool | None = None
    bipartite: bool | None = None
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for flag in ("directed", "bipartite", "header"):
            if getattr(self, flag) not in (None, True, False):
                raise LinkMoeError(f"--{flag} is true or false, not {getattr(self, flag)!r}")
        if self.bipartite and self.directed:
            raise LinkMoeError("--bipartite links already run from a source to a target; leave out --directed")
        if self.separator is not None and (not self.separator or {*'"\r\n'} & {*self.separator}):
            raise LinkMoeError("--separator must not be empty, or hold a quote or a line break")

    @classmethod
    def among(cls, settings: dict) -> "ReadOptions":
        """From those of `settings` that are options."""
        return cls(**{each.name: settings[each.name] for each in fields(cls) if each.name in settings})


PLAIN = ReadOptions()
