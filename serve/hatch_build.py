"""Hatch's hooks, which derive ocuflow-serve from the project in the folder above, so that the two cannot differ."""

from itertools import chain
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


def whole_project(root: str) -> WheelBuilder:
    return WheelBuilder(str(Path(root).resolve().parent))


class SameFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for file in whole_project(self.root).recurse_included_files():
            build_data["force_include"][file.path] = file.distribution_path


class FewerDependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        project = whole_project(self.root).metadata.config["project"]
        for key in "version", "requires-python", "scripts":
            metadata[key] = project[key]

        required = map(Requirement, project["dependencies"])
        optional = map(Requirement, chain(*project["optional-dependencies"].values()))
        kept = [library for library in required if library.name not in self.config["leave-out"]]
        kept += [library for library in optional if library.name in self.config["take-from-extras"]]
        for library in kept:
            library.name = self.config["rename"].get(library.name, library.name)
        metadata["dependencies"] = list(map(str, kept))
