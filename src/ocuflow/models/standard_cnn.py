"""STANDARD_CNN, the small network of the ODIR Grad-CAM paper (its Table 3)."""

from torch import Tensor, nn

from ocuflow.core.errors import OcuflowError

MIN_SIZE = 22  # three unpadded convolutions and poolings leave one pixel of this


class StandardCNN(nn.Module):
    unpadded = True  # so its feature maps cover less than the image

    def __init__(self, num_classes: int, image_size: int, dropout: float = 0.5) -> None:
        super().__init__()
        if image_size < MIN_SIZE:
            raise OcuflowError(f"standard_cnn needs an image_size of {MIN_SIZE} or more, found {image_size}")
        layers: list[nn.Module] = []
        side = image_size
        for inputs, outputs in (3, 32), (32, 64), (64, 128):
            # ReLU and max-pooling commute, and after pooling there is a quarter of the work.
            layers += [nn.Conv2d(inputs, outputs, 3), nn.MaxPool2d(2), nn.ReLU()]
            side = (side - 2) // 2
        self.features, self.reach = nn.Sequential(*layers), MIN_SIZE + 8 * (side - 1)
        layers = [nn.Flatten()]
        for inputs, outputs in (128 * side * side, 512), (512, 256), (256, num_classes):
            layers += [nn.Dropout(dropout), nn.Linear(inputs, outputs), nn.ReLU()]
        self.head = nn.Sequential(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # pooling drops odd rows, so these reach no logit: at 28 px, half of the work
            x = x[..., : self.reach, : self.reach]
        return self.head(self.features(x))
