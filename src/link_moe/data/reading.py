"""What a user says about the data, beyond where they are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """Each attribute is the flag of that name. A column is given by its name, or by its number from 1.

    `typed` is no flag: it says that the rows must have a relation, which is then looked for if `relation` is None.
    """

    source: str | int | None = None
    target: str | int | None = None
    time: str | int | None = None
    encoding: str = "utf-8"
    directed: bool = False
    bipartite: bool = False
    relation: str | int | None = None
    typed: bool = False


PLAIN = Reading()
