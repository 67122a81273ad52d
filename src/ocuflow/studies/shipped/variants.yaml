description: >
  PCRNet's Table 4: other forms of the unit. The paper's figures are on its private CASIA2 NC set.
base: {model: pcrnet18, recipe: paper, loss: cross_entropy}
rows:
  ResNet18: {model: resnet18, paper: {accuracy: 0.7762, sensitivity: 0.7528, f1: 0.7451, kappa: 0.7014}}
  PRM+EPGA: {paper: {accuracy: 0.8152, sensitivity: 0.7925, f1: 0.7802, kappa: 0.7513}}
  Channel maximum: {options: {context: max}, paper: {accuracy: 0.8077, sensitivity: 0.7798, f1: 0.7532, kappa: 0.7405}}
  Mean and maximum: {options: {context: both}, paper: {accuracy: 0.8091, sensitivity: 0.7806, f1: 0.7505, kappa: 0.7421}}
  SE: {model: resnet18+se, paper: {accuracy: 0.7656, sensitivity: 0.7574, f1: 0.7613, kappa: 0.6879}}
  SE+PRM+EPGA: {options: {se: true}, paper: {accuracy: 0.8139, sensitivity: 0.8073, f1: 0.8082, kappa: 0.7519}}
  With a 3x3 convolution: {options: {conv: 3}, paper: {accuracy: 0.815, sensitivity: 0.8025, f1: 0.7998, kappa: 0.7525}}
  With a 5x5 convolution: {options: {conv: 5}, paper: {accuracy: 0.7939, sensitivity: 0.7819, f1: 0.7815, kappa: 0.7245}}
  With a 7x7 convolution: {options: {conv: 7}, paper: {accuracy: 0.8019, sensitivity: 0.7834, f1: 0.7769, kappa: 0.7341}}
  PRM alone: {options: {parts: prm}, paper: {accuracy: 0.8032, sensitivity: 0.776, f1: 0.752, kappa: 0.7344}}
  EPGA alone: {options: {parts: epga}, paper: {accuracy: 0.7788, sensitivity: 0.7556, f1: 0.7634, kappa: 0.7004}}
