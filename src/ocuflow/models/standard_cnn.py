"""STANDARD_CNN, the small network of the ODIR Grad-CAM paper (its Table 3).

It computes the paper's function with less work. We pool before each ReLU, since the two commute, and in training
we crop the border that pooling would drop. The paper gives both 224 and 256 px, so the size is a parameter.
"""

from itertools import pairwise

from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError

CONV_CHANNELS = (3, 32, 64, 128)
DENSE_WIDTHS = (512, 256)
RECEPTIVE_FIELD = 22  # of one cell of the last feature map, and so the smallest image
STRIDE = 8  # between those cells


class StandardCNN(nn.Module):
    def __init__(self, num_classes: int, image_size: int, dropout: float = 0.5) -> None:
        super().__init__()
        if image_size < RECEPTIVE_FIELD:
            raise OcuflowError(f"standard_cnn needs an image_size of {RECEPTIVE_FIELD} or more, found {image_size}")

        features: list[nn.Module] = []
        side = image_size
        for in_channels, out_channels in pairwise(CONV_CHANNELS):
            features += [nn.Conv2d(in_channels, out_channels, 3), nn.MaxPool2d(2), nn.ReLU()]
            side = (side - 2) // 2
        self.features = nn.Sequential(*features)
        self.used_size = RECEPTIVE_FIELD + STRIDE * (side - 1)

        head: list[nn.Module] = [nn.Flatten()]
        widths = (CONV_CHANNELS[-1] * side * side, *DENSE_WIDTHS, num_classes)
        for in_features, out_features in pairwise(widths):
            head += [nn.Dropout(dropout), nn.Linear(in_features, out_features), nn.ReLU()]
        self.head = nn.Sequential(*head[:-1])  # the logits have no ReLU

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            # Pooling drops odd rows and columns, so the rest reaches no logit. At 28 px it is half of the work.
            x = x[..., : self.used_size, : self.used_size]
        return self.head(self.features(x))
