"""A model's options: its constructor's arguments, which are JSON values."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from link_moe.errors import LinkMoeError, one_line, unknown_name

Options = dict[str, Any]


@cache  # it parses the source, and every checkpoint asks
def option_names(model_class: type) -> list[str]:
    """The constructor's arguments, with those that it passes on as `**kwargs`."""
    return ArgumentParser().add_class_arguments(model_class, fail_untyped=False)


def complete_options(name: str, model_class: type, given: Options) -> Options:
    """`given`, checked, with the defaults filled in."""
    parser = ArgumentParser(exit_on_error=False)
    known = parser.add_class_arguments(model_class, fail_untyped=False)
    if not isinstance(given, Mapping):
        raise LinkMoeError(f"the options of {name} must be a mapping from names to values")
    for option in given:
        if option not in known:
            raise unknown_name(f"option of {name}", str(option), known)
    try:
        options = parser.parse_object(dict(given)).as_dict()
        json.dumps(options, allow_nan=False)  # as the manifest will
        model_class(**options)
    except (ArgumentError, TypeError, ValueError) as error:
        raise LinkMoeError(f"the options of {name}: {one_line(error)}") from error
    return options
