"""The names of the heatmap methods, in a module of their own so that the command line imports them quickly."""

from typing import Literal, TypeAlias

Method: TypeAlias = Literal["grad-cam", "grad-cam++", "score-cam", "hirescam"]
