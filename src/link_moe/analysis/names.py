"""A user's name for a node or a dataset, as it stands in a page or a picture."""

import re

# What XML cannot hold, and the marks that turn the text after them. Joiners and spaces are part of ordinary spelling.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def shown(name: str, most: int) -> str:
    """At most `most` characters, none of which breaks XML or turns the text around it."""
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[len(name) - (most - 1) // 2 :]}"  # ids often differ only at the end
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", name)
