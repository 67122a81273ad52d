description: >
  PCRNet's Tables 7 and 12. The paper's figures are on OCTMNIST at 28 px.
base: {recipe: paper, loss: cross_entropy}
rows:
  ResNet18: {model: resnet18, paper: {accuracy: 0.762, sensitivity: 0.762, f1: 0.7361, kappa: 0.6827}}
  PCRNet18: {model: pcrnet18, paper: {accuracy: 0.824, sensitivity: 0.824, f1: 0.8085, kappa: 0.7653}}
  PCRNet18+IL: {model: pcrnet18, loss: integrated, paper: {accuracy: 0.83, sensitivity: 0.83, f1: 0.8167, kappa: 0.7733}}
  RIRNet: {model: resnet18+rir, paper: {accuracy: 0.811, sensitivity: 0.811, f1: 0.7949, kappa: 0.748}}
  ViT: {model: vit_small_patch16_224, options: {patch_size: 4}, paper: {accuracy: 0.714, sensitivity: 0.714, f1: 0.6616, kappa: 0.6187}}
  ConvNeXt: {model: convnext_tiny, options: {patch_size: 1}, paper: {accuracy: 0.726, sensitivity: 0.726, f1: 0.6783, kappa: 0.6347}}
  PVTv2: {model: pvt_v2_b1, options: {sr_ratios: [4, 2, 1, 1]}, paper: {accuracy: 0.795, sensitivity: 0.795, f1: 0.7777, kappa: 0.7267}}
