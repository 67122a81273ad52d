description: Each of ODIR's seven diseases against normal eyes, and any disease against them.
task: odir
metrics: [balanced_accuracy, precision, sensitivity, specificity, jaccard, f1]
base: {model: standard_cnn, recipe: paper-odir, image_size: 224}
rows:
  Diabetes: {question: {kind: binary, findings: [diabetes], against: normal}}
  Glaucoma: {question: {kind: binary, findings: [glaucoma], against: normal}}
  Cataract: {question: {kind: binary, findings: [cataract], against: normal}}
  AMD: {question: {kind: binary, findings: [amd], against: normal}}
  Hypertension: {question: {kind: binary, findings: [hypertension], against: normal}}
  Myopia: {question: {kind: binary, findings: [myopia], against: normal}}
  Other: {question: {kind: binary, findings: [other], against: normal}}
  Any disease: {question: {kind: binary, findings: [any disease], against: normal}}
