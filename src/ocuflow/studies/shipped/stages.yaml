description: >
  PCRNet's Table 5: units in one stage only. The paper's figures are on its private CASIA2 NC set. That table's F1 and sensitivity
  headings are swapped against its other tables, and are read here as in those.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  ResNet18: {model: resnet18, paper: {accuracy: 0.7762, sensitivity: 0.7528, f1: 0.7451, kappa: 0.7014}}
  Stage 1: {options: {stages: [1]}, paper: {accuracy: 0.8024, sensitivity: 0.7868, f1: 0.7832, kappa: 0.7352}}
  Stage 2: {options: {stages: [2]}, paper: {accuracy: 0.7864, sensitivity: 0.7814, f1: 0.7832, kappa: 0.7157}}
  Stage 3: {options: {stages: [3]}, paper: {accuracy: 0.8029, sensitivity: 0.7859, f1: 0.7818, kappa: 0.7358}}
  Stage 4: {options: {stages: [4]}, paper: {accuracy: 0.808, sensitivity: 0.787, f1: 0.776, kappa: 0.7419}}
  All stages: {paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
