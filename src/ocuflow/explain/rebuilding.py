"""Building a package's network again in PyTorch, for the heatmaps that need gradients.

model.json may come from anyone, so it must not choose code to import, files to read or addresses to fetch.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ocuflow.core.errors import OcuflowError
from ocuflow.inference.card import BLEND, Card
from ocuflow.inference.package import CARD, MAX_SIDE, WEIGHTS, InvalidPackage
from ocuflow.models import as_in_format_2, restore_model

# The options with which timm and torchvision read or download starting weights. The package's own replace those.
STARTING_WEIGHTS = re.compile(r"pretrained.*|checkpoint_path|cache_dir|weights")
FILE_SUFFIX = re.compile(r"\.[A-Za-z]")
SPARE_PARAMETERS = 50_000_000  # for layers that a network makes and then replaces

UserNetworks = Sequence[tuple[str, dict[str, Any]]]


def rebuild(folder: Path, card: Card, user_networks: UserNetworks) -> nn.Module:
    """Return the package's network with its weights, on the CPU.

    `user_networks` has the `module:function` and the options of each of the user's own runs. No other is imported.
    """
    weights = folder / WEIGHTS
    if not weights.is_file():
        raise InvalidPackage(weights, "no such file, and these heatmaps need it")
    if Path.cwd().is_relative_to(folder.resolve()):  # modules are looked for in the current folder
        user_networks = ()
    try:
        options = _safe_options(card.architecture, card.options, user_networks)
        if card.format == 2:
            options = as_in_format_2(card.architecture, options)
        with _parameter_limit(weights.stat().st_size + SPARE_PARAMETERS):
            return restore_model(card.architecture, card.outputs, card.image_size, options, weights)
    except OcuflowError:
        raise
    except Exception as error:  # each library has types of its own for options and weights that do not fit
        raise InvalidPackage(weights, f"these are not the weights of the network in {CARD} ({error})") from None


def _safe_options(architecture: str, options: dict[str, Any], user_networks: UserNetworks) -> dict[str, Any]:
    """Return the options to build with, or raise an `OcuflowError` if the network may not be built here."""
    if architecture == BLEND:
        return {"members": [_safe_member(member, user_networks) for member in options["members"]]}
    if ":" in architecture:  # as are timm's names for models on a hub or in a folder
        _check_user_network(architecture, options, user_networks)
        return options
    return {key: value for key, value in options.items() if not STARTING_WEIGHTS.fullmatch(key)}


def _safe_member(member: dict[str, Any], user_networks: UserNetworks) -> dict[str, Any]:
    if not 1 <= member["image_size"] <= MAX_SIDE:
        raise ValueError(f"a member's image_size is not from 1 to {MAX_SIDE}")
    return member | {"options": _safe_options(member["name"], member["options"], user_networks)}


def _check_user_network(architecture: str, options: dict[str, Any], user_networks: UserNetworks) -> None:
    runs = [run_options for name, run_options in user_networks if name == architecture]
    if not runs:
        raise OcuflowError(
            f"this model's network is built by {architecture!r}, and ocuflow runs no code that a package names. "
            "If you trust that code, work in a workspace where it is the `model` of a run in params.yaml"
        )
    for key, value in options.items():
        if _may_name_a_file(value) and not any(run.get(key) == value for run in runs):
            raise OcuflowError(
                f"this model gives {architecture!r} the option {key!r}: {value!r}, which may name a file. "
                "If you trust it, give a run in params.yaml the same option"
            )


def _may_name_a_file(value: Any) -> bool:
    text = json.dumps(value, ensure_ascii=False)
    return "/" in text or bool(FILE_SUFFIX.search(text))


@contextmanager
def _parameter_limit(limit: int) -> Iterator[None]:
    """Stop a network that outgrows `limit` as each parameter is declared, which is before it fills any memory."""
    total = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal total
        if not nn.parameter.is_lazy(parameter):
            total += parameter.numel()
        if total > limit:
            raise ValueError("it has far more parameters than the file holds")

    with register_module_parameter_registration_hook(count):
        yield
