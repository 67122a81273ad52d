description: >
  PCRNet's Table 7: attention blocks in ResNet34. The paper's figures are on its private CASIA2 NC set.
base: {recipe: paper, loss: cross_entropy}
rows:
  ResNet34: {model: resnet34, paper: {accuracy: 0.7664, sensitivity: 0.7566, f1: 0.7556, kappa: 0.6884}}
  ResNet34+SE: {model: resnet34+se, paper: {accuracy: 0.7949, sensitivity: 0.7659, f1: 0.7362, kappa: 0.7229}}
  ResNet34+SRM: {model: resnet34+srm, paper: {accuracy: 0.7976, sensitivity: 0.7621, f1: 0.7304, kappa: 0.7263}}
  ResNet34+GE: {model: resnet34+ge, paper: {accuracy: 0.7661, sensitivity: 0.7573, f1: 0.7591, kappa: 0.6882}}
  ResNet34+non-local: {model: resnet34+nl, paper: {accuracy: 0.7356, sensitivity: 0.7148, f1: 0.702, kappa: 0.6106}}
  ResNet34+coordinate: {model: resnet34+coord, paper: {accuracy: 0.7466, sensitivity: 0.7353, f1: 0.728, kappa: 0.6619}}
  ResNet34+CBAM: {model: resnet34+cbam, paper: {accuracy: 0.7365, sensitivity: 0.7253, f1: 0.7204, kappa: 0.6486}}
  ResNet34+BAM: {model: resnet34+bam, paper: {accuracy: 0.7415, sensitivity: 0.7286, f1: 0.7247, kappa: 0.6548}}
  ResNet34+dual: {model: resnet34+da, paper: {accuracy: 0.7514, sensitivity: 0.7296, f1: 0.7143, kappa: 0.666}}
  PCRNet34: {model: pcrnet34, paper: {accuracy: 0.812, sensitivity: 0.7974, f1: 0.7954, kappa: 0.7482}}
