description: >
  PCRNet's Tables 9 and 10: other networks. The paper's figures are on its private CASIA2 NC set.
  It does not give the other networks' sizes.
base: {recipe: paper, loss: cross_entropy}
rows:
  PCRNet18: {model: pcrnet18, paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  PCRNet18+IL: {model: pcrnet18, loss: integrated, paper: {accuracy: 0.8187, sensitivity: 0.8076, f1: 0.8075, kappa: 0.7575}}
  ViT: {model: vit_small_patch16_224, paper: {accuracy: 0.6964, sensitivity: 0.6781, f1: 0.6723, kappa: 0.5923}}
  Swin-T: {model: swin_tiny_patch4_window7_224, paper: {accuracy: 0.7434, sensitivity: 0.7233, f1: 0.7101, kappa: 0.6555}}
  ResMLP: {model: resmlp_12_224, paper: {accuracy: 0.7495, sensitivity: 0.7299, f1: 0.7204, kappa: 0.6634}}
  MLP-Mixer: {model: mixer_s16_224, paper: {accuracy: 0.7383, sensitivity: 0.7223, f1: 0.7171, kappa: 0.6493}}
  RIRNet: {model: resnet18+rir, paper: {accuracy: 0.7658, sensitivity: 0.756, f1: 0.7537, kappa: 0.6873}}
