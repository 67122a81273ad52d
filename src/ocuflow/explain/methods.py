"""The names of the heatmap methods, apart from all that is slow to import."""

from typing import Literal, TypeAlias

Method: TypeAlias = Literal["grad-cam", "grad-cam++", "score-cam", "hirescam"]
