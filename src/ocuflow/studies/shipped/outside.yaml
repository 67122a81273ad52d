description: >
  PCRNet's Table 13: trained on one dataset, scored on another. The paper's figures are on two private sets.
outside: "" # name it with --outside
base: {recipe: paper, loss: cross_entropy}
rows:
  PCRNet18: {model: pcrnet18, paper: {accuracy: 0.4717, sensitivity: 0.3415, f1: 0.4045, kappa: 0.2766}}
  ViT: {model: vit_small_patch16_224, paper: {accuracy: 0.4196, sensitivity: 0.2606, f1: 0.2304, kappa: 0.0724}}
  Swin-T: {model: swin_tiny_patch4_window7_224, paper: {accuracy: 0.3869, sensitivity: 0.3045, f1: 0.3113, kappa: 0.2044}}
  ResMLP: {model: resmlp_12_224, paper: {accuracy: 0.3765, sensitivity: 0.2497, f1: 0.2799, kappa: 0.1775}}
  MLP-Mixer: {model: mixer_s16_224, paper: {accuracy: 0.4316, sensitivity: 0.2999, f1: 0.3646, kappa: 0.2742}}
  RIRNet: {model: resnet18+rir, paper: {accuracy: 0.2444, sensitivity: 0.1543, f1: 0.1772, kappa: 0.0835}}
