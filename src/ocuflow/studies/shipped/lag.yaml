description: >
  PCRNet's Table 11. The paper's figures are on LAG.
base: {recipe: paper, loss: cross_entropy}
rows:
  PCRNet18: {model: pcrnet18, paper: {accuracy: 0.9558, sensitivity: 0.9512, f1: 0.9515, kappa: 0.9031}}
  PCRNet18+IL: {model: pcrnet18, loss: integrated, paper: {accuracy: 0.9557, sensitivity: 0.9565, f1: 0.9519, kappa: 0.9039}}
  EfficientNet: {model: efficientnet_b0, paper: {accuracy: 0.9414, sensitivity: 0.9395, f1: 0.9363, kappa: 0.8725}}
  RIRNet: {model: resnet18+rir, paper: {accuracy: 0.9311, sensitivity: 0.9275, f1: 0.925, kappa: 0.85}}
  ViT: {model: vit_small_patch16_224, paper: {accuracy: 0.8992, sensitivity: 0.8956, f1: 0.8909, kappa: 0.7818}}
  Swin-T: {model: swin_tiny_patch4_window7_224, paper: {accuracy: 0.918, sensitivity: 0.9095, f1: 0.9117, kappa: 0.8234}}
  ResMLP: {model: resmlp_12_224, paper: {accuracy: 0.9198, sensitivity: 0.9062, f1: 0.9111, kappa: 0.8222}}
