description: >
  PCRNet's Table 3: the percentile that scales the prior. The paper's figures are on its private CASIA2 NC set.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  75th: {options: {theta: 75}, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  50th: {options: {theta: 50}, paper: {accuracy: 0.8056, sensitivity: 0.7867, f1: 0.7808, kappa: 0.7391}}
  25th: {options: {theta: 25}, paper: {accuracy: 0.8045, sensitivity: 0.7923, f1: 0.7918, kappa: 0.7387}}
  none: {options: {theta: null}, paper: {accuracy: 0.5091, sensitivity: 0.5005, f1: 0.5003, kappa: 0.5087}}
