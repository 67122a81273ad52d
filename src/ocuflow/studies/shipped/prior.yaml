description: >
  PCRNet's Table 2: where the expert prior starts. The paper's figures are on its private CASIA2 NC set.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  bottom: {options: {prior: bottom}, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  top: {options: {prior: top}, paper: {accuracy: 0.7837, sensitivity: 0.773, f1: 0.7719, kappa: 0.7113}}
  left: {options: {prior: left}, paper: {accuracy: 0.7891, sensitivity: 0.7805, f1: 0.7803, kappa: 0.7187}}
  right: {options: {prior: right}, paper: {accuracy: 0.8001, sensitivity: 0.7712, f1: 0.736, kappa: 0.7305}}
  centre: {options: {prior: centre}}
