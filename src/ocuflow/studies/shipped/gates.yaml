description: >
  PCRNet's Table 6: the gating function. The paper's figures are on its private CASIA2 NC set.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  Sigmoid: {options: {gate: sigmoid}, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  ReLU: {options: {gate: relu}, paper: {accuracy: 0.7967, sensitivity: 0.7722, f1: 0.7599, kappa: 0.7238}}
  Tanh: {options: {gate: tanh}, paper: {accuracy: 0.7885, sensitivity: 0.7772, f1: 0.777, kappa: 0.7175}}
  Softmax: {options: {gate: softmax}, paper: {accuracy: 0.8048, sensitivity: 0.786, f1: 0.7788, kappa: 0.7379}}
