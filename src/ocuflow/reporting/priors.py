"""PCRNet's maps at its low, middle and high stages, as in Figures 3 to 6 and 9 of its paper."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.layers import as_input
from ocuflow.models.pcr import GATES, PCRUnit
from ocuflow.reporting.figures import panels

IMAGES = 8  # over which G is averaged


def pcr_maps(network: nn.Module, pixels: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """P, E and the mean gate G, by stage. A variant without a part lacks its map."""
    units = [module for module in network.modules() if isinstance(module, PCRUnit)]
    chosen = {"low": units[0], "middle": units[len(units) // 2], "high": units[-1]}
    opened: dict[nn.Module, torch.Tensor] = {}
    with ExitStack() as hooks, torch.no_grad():
        for unit in chosen.values():
            hooks.enter_context(unit.epga.register_forward_hook(lambda module, _, z: opened.update({module: z})))
        network.eval()(as_input(network, pixels))
    maps = {}
    for stage, unit in chosen.items():
        gate = GATES[unit.variant.gate](opened[unit.epga]).mean(dim=(0, 1))
        parts = {"P": getattr(unit.prm, "pathology", None), "E": getattr(unit.epga, "expert", None), "G": gate}
        maps[stage] = {name: part.detach().cpu().numpy() for name, part in parts.items() if part is not None}
    return maps


def write_priors(cases: ExplainedImages, folder: Path) -> None:
    if not cases.explainer.card.architecture.startswith("pcrnet"):
        return
    if not any(isinstance(module, PCRUnit) for module in cases.explainer.network.modules()):
        return
    pixels = np.stack([cases.pixels(row) for row in range(min(IMAGES, len(cases.predictions)))])
    stages = pcr_maps(cases.explainer.network, pixels)
    named = [(f"{name}, {stage}", stages[stage][name]) for name in stages["low"] for stage in stages]
    with panels(folder / "pcr_maps.png", len(named), columns=3) as grid:
        for axes, (title, values) in zip(grid, named, strict=True):
            axes.figure.colorbar(axes.imshow(values), ax=axes, shrink=0.7, format="%.2g")
            axes.set(title=title, xticks=[], yticks=[])
    with panels(folder / "pcr_halves.png", len(named), columns=3) as grid:
        for axes, (title, values) in zip(grid, named, strict=True):
            edges, half = np.histogram_bin_edges(values.astype(float), 20), len(values) // 2
            for label, part in ("upper half", values[:half]), ("lower half", values[len(values) - half :]):
                axes.stairs(*np.histogram(part, edges), fill=True, alpha=0.6, label=label)
            axes.locator_params(nbins=3)
            axes.set(title=title, yticks=[])
