description: >
  PCRNet's Table 8: losses. The paper's figures are on its private CASIA2 NC set.
base: {model: pcrnet18, recipe: paper}
rows:
  CE: {loss: cross_entropy, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  Balanced softmax: {loss: balanced_softmax, paper: {accuracy: 0.7749, sensitivity: 0.7699, f1: 0.7719, kappa: 0.7006}}
  Focal: {loss: focal, paper: {accuracy: 0.8056, sensitivity: 0.7879, f1: 0.7818, kappa: 0.7391}}
  LDAM: {loss: ldam, paper: {accuracy: 0.7851, sensitivity: 0.7753, f1: 0.7738, kappa: 0.7132}}
  IL 0.2: {loss: integrated, loss_lambda: 0.2, paper: {accuracy: 0.8069, sensitivity: 0.7927, f1: 0.7918, kappa: 0.7416}}
  IL 0.5: {loss: integrated, loss_lambda: 0.5, paper: {accuracy: 0.8187, sensitivity: 0.8076, f1: 0.8075, kappa: 0.7575}}
  IL 0.8: {loss: integrated, loss_lambda: 0.8, paper: {accuracy: 0.7947, sensitivity: 0.7886, f1: 0.7893, kappa: 0.7265}}
