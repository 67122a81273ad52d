"""One module per DVC stage, each with a function `run(workspace, name)`."""
