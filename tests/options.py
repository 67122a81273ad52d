"""Typing the options that a message names."""

import re
import shlex

from ocuflow.data.settings import Layout


def options_in(message):
    """Each option in a message with its value, as a shell would pass them."""
    return [shlex.split(text) for text in re.findall(r"--[a-z-]+ (?:'[^']*'|[^\s;]*[^\s;,])", message)]


def as_layout(option):
    name, value = option
    name = name.removeprefix("--").replace("-", "_")
    return {name: value.split(",") if Layout.model_fields[name].default == () else value}
