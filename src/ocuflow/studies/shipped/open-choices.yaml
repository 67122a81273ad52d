description: >
  What PCRNet's paper leaves open: where P starts, and what batch norm spans.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  P at 0: {options: {start: 0}}
  P at 1: {options: {start: 1}}
  Batch norm per position: {options: {norm: position}}
