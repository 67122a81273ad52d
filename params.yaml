# A dataset is a folder of images with labels. `samples` are generated ones, which `ocuflow data add` removes.
# A task is a question about a dataset. It is one registered model, with its own gates.
# A task's runs compete for its champion. A run may override any key of its recipe.
# A blend averages two or more runs of its task. A share answers a binary task with a multi-label task's best model.
# A source lets a task draw on one more dataset.
# Every key is described in ocuflow's docs/configuration.md.

mlflow:
  uri: # a tracking server; by default, SQLite under registry/

samples:
  sample: {patients: 500}

datasets:
  sample:
    format: table
    path: data/sample
    modality: fundus
    preprocess: {size: 96, clahe: false}

tasks:
  sample:
    dataset: sample
    kind: multilabel
    findings: [normal, exudates, haemorrhage]
    against: normal
  sample-exudates:
    dataset: sample
    kind: binary
    findings: [exudates]
    against: normal

runs:
  sample-pcrnet18:
    task: sample
    model: pcrnet18
    recipe: scratch
    epochs: 4
    lr: 0.001
  sample-exudates-standard_cnn:
    task: sample-exudates
    model: standard_cnn
    recipe: standard
    epochs: 6
    lr: 0.001

blends: {}
shares: {}
sources: {}

# `augment` lists albumentations transforms. PCRNet's priors are tied to positions, so none flips vertically.
recipes:
  fundus:
    optimizer: adamw
    weight_decay: 0.05
    loss_lambda: 0.5
    freeze: [conv1, bn1]
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {scale: [0.95, 1.15], rotate: [-15, 15], translate_percent: [-0.04, 0.04], p: 0.8}
      RandomBrightnessContrast: {brightness_limit: 0.1, contrast_limit: 0.2, p: 0.7}
      ToGray: {p: 0.05}
  oct:
    optimizer: adamw
    weight_decay: 0.05
    loss_lambda: 0.5
    freeze: [conv1, bn1]
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {scale: [0.95, 1.3], rotate: [-8, 8], translate_percent: [-0.08, 0.08], p: 0.8}
      RandomBrightnessContrast: {brightness_limit: 0.1, contrast_limit: 0.2, p: 0.7}
  # Without augmentation, a foundation model's frozen layers run once for each image instead of once for each epoch.
  frozen:
    optimizer: adamw
    epochs: 14
    patience: 30
    lr: 0.004
    weight_decay: 0.2
    loss_lambda: 0.5
  fast:
    image_size: 224
    optimizer: adamw
    epochs: 6
    lr: 0.004
    weight_decay: 0.05
    loss_lambda: 0.5
  scratch:
    optimizer: adamw
    weight_decay: 0.05
    loss_lambda: 0.5
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {translate_percent: [-0.05, 0.05], p: 0.5}
  standard:
    optimizer: adam
    loss: cross_entropy
    balance: true
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {scale: [0.95, 1.1], rotate: [-15, 15], p: 0.8}
  # PCRNet's paper. Its random crop of a padded image is a shift.
  paper:
    optimizer: sgd
    epochs: 150
    patience: 150
    batch_size: 32
    lr: 0.0025
    schedule: paper
    weight_decay: 0.0001
    loss: integrated
    ordinal_weight: 0
    loss_lambda: 0.5
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {translate_percent: [-0.125, 0.125], interpolation: 0, p: 1}
  # The ODIR Grad-CAM paper, which gives neither epochs nor a learning rate. This one is Adam's default.
  paper-odir:
    optimizer: adam
    epochs: 20
    patience: 20
    lr: 0.001
    schedule: constant
    loss: cross_entropy
    balance: true
    augment:
      HorizontalFlip: {p: 0.5}
      Affine: {rotate: [-15, 15], p: 0.8}
