"""How a model in use is doing: volumes, decisions, drift and agreement with graders, by week and source."""
