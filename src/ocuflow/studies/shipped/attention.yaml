description: >
  PCRNet's Table 7: attention blocks in ResNet18. The paper's figures are on its private CASIA2 NC set.
base: {recipe: paper, loss: cross_entropy}
rows:
  ResNet18: {model: resnet18, paper: {accuracy: 0.7762, sensitivity: 0.7528, f1: 0.7451, kappa: 0.7014}}
  ResNet18+SE: {model: resnet18+se, paper: {accuracy: 0.7656, sensitivity: 0.7574, f1: 0.7613, kappa: 0.6879}}
  ResNet18+SRM: {model: resnet18+srm, paper: {accuracy: 0.7816, sensitivity: 0.7666, f1: 0.763, kappa: 0.7078}}
  ResNet18+GE: {model: resnet18+ge, paper: {accuracy: 0.768, sensitivity: 0.7629, f1: 0.7656, kappa: 0.6914}}
  ResNet18+non-local: {model: resnet18+nl, paper: {accuracy: 0.7316, sensitivity: 0.7098, f1: 0.6971, kappa: 0.6389}}
  ResNet18+coordinate: {model: resnet18+coord, paper: {accuracy: 0.7706, sensitivity: 0.7496, f1: 0.739, kappa: 0.6921}}
  ResNet18+CBAM: {model: resnet18+cbam, paper: {accuracy: 0.792, sensitivity: 0.7762, f1: 0.772, kappa: 0.7214}}
  ResNet18+BAM: {model: resnet18+bam, paper: {accuracy: 0.7789, sensitivity: 0.7695, f1: 0.7702, kappa: 0.705}}
  ResNet18+dual: {model: resnet18+da, paper: {accuracy: 0.7706, sensitivity: 0.7495, f1: 0.739, kappa: 0.6921}}
  PCRNet18: {model: pcrnet18, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  PCRNet18+IL: {model: pcrnet18, loss: integrated, paper: {accuracy: 0.8187, sensitivity: 0.8076, f1: 0.8075, kappa: 0.7575}}
