description: >
  The ODIR Grad-CAM paper's Table 4. Its test sets are about balanced, so its accuracy stands beside our balanced
  accuracy. Ours keep the real frequencies, which lowers precision, Jaccard and F1.
task: odir
metrics: [balanced_accuracy, precision, sensitivity, specificity, jaccard, f1]
base: {model: standard_cnn, recipe: paper-odir, image_size: 224}
rows:
  AMD:
    question: {kind: binary, findings: [amd], against: normal}
    paper: {balanced_accuracy: 0.91, precision: 0.91, sensitivity: 0.91, specificity: 0.9, jaccard: 0.85, f1: 0.91}
  Cataract:
    question: {kind: binary, findings: [cataract], against: normal}
    paper: {balanced_accuracy: 0.92, precision: 0.98, sensitivity: 0.85, specificity: 0.98, jaccard: 0.84, f1: 0.91}
  Glaucoma:
    question: {kind: binary, findings: [glaucoma], against: normal}
    paper: {balanced_accuracy: 0.88, precision: 0.83, sensitivity: 0.94, specificity: 0.81, jaccard: 0.79, f1: 0.88}
  Myopia:
    question: {kind: binary, findings: [myopia], against: normal}
    paper: {balanced_accuracy: 0.95, precision: 0.98, sensitivity: 0.92, specificity: 0.98, jaccard: 0.9, f1: 0.95}
