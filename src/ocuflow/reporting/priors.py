"""PCRNet's maps at its low, middle and high stages, as in Figures 3 to 6 and 9 of its paper."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from torch import nn

from ocuflow.explain.explained_images import ExplainedImages
from ocuflow.explain.layers import as_input
from ocuflow.models.pcr import GATES, PCRUnit
from ocuflow.reporting.figures import panels

IMAGES = 8  # over which G is averaged


def pcr_maps(network: nn.Module, pixels: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """Return the maps P and E and the mean gate G, by stage. A variant without a part lacks its map."""
    units = [module for module in network.modules() if isinstance(module, PCRUnit)]
    chosen = {"low": units[0], "middle": units[len(units) // 2], "high": units[-1]}
    gate_inputs: dict[nn.Module, torch.Tensor] = {}

    def keep(module: nn.Module, inputs: object, output: torch.Tensor) -> None:
        gate_inputs[module] = output

    with ExitStack() as hooks, torch.no_grad():
        for unit in chosen.values():
            hooks.enter_context(unit.epga.register_forward_hook(keep))
        network.eval()(as_input(network, pixels))
    maps = {}
    for stage, unit in chosen.items():
        gate = GATES[unit.variant.gate](gate_inputs[unit.epga]).mean(dim=(0, 1))
        parts = {"P": getattr(unit.prm, "pathology", None), "E": getattr(unit.epga, "expert", None), "G": gate}
        maps[stage] = {name: part.detach().cpu().numpy() for name, part in parts.items() if part is not None}
    return maps


def write_priors(explained: ExplainedImages, folder: Path) -> None:
    """Draw a PCRNet's maps, and how their values differ between the image's halves. Other models get no figure."""
    explainer = explained.explainer
    if not explainer.card.architecture.startswith("pcrnet"):
        return
    if not any(isinstance(module, PCRUnit) for module in explainer.network.modules()):
        return
    rows = range(min(IMAGES, len(explained.predictions)))
    by_stage = pcr_maps(explainer.network, np.stack([explained.pixels(row) for row in rows]))
    by_title = {}
    for name in by_stage["low"]:
        for stage, maps in by_stage.items():
            by_title[f"{name}, {stage}"] = maps[name]

    for file, draw in ("pcr_maps.png", _draw_map), ("pcr_halves.png", _draw_halves):
        with panels(folder / file, len(by_title), columns=3) as grid:
            for axes, (title, values) in zip(grid, by_title.items(), strict=True):
                draw(axes, values)
                axes.set(title=title, yticks=[])


def _draw_map(axes: Axes, values: np.ndarray) -> None:
    axes.figure.colorbar(axes.imshow(values), ax=axes, shrink=0.7, format="%.2g")
    axes.set_xticks([])


def _draw_halves(axes: Axes, values: np.ndarray) -> None:
    edges = np.histogram_bin_edges(values.astype(float), 20)
    half = len(values) // 2
    halves = {"upper half": values[:half], "lower half": values[len(values) - half :]}
    for label, part in halves.items():
        counts, _ = np.histogram(part, edges)
        axes.stairs(counts, edges, fill=True, alpha=0.6, label=label)
    axes.locator_params(nbins=3)
