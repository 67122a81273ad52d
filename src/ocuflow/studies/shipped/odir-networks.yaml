description: STANDARD_CNN beside the networks and classical learners that the ODIR Grad-CAM paper compares it with.
metrics: [balanced_accuracy, sensitivity, specificity]
base: {recipe: paper-odir, image_size: 224}
rows:
  STANDARD_CNN: {model: standard_cnn}
  VGG16: {model: vgg16}
  AlexNet: {model: alexnet}
  Logistic regression: {model: logistic_regression}
  SVM: {model: svm}
  Random forest: {model: random_forest}
