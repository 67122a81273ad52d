"""Tables of the papers, as grids of runs over seeds or folds."""
