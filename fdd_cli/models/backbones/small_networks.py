"""Networks for small grayscale images, trained from scratch."""

from torch import nn


def build_lenet(dropout: float) -> nn.Module:
    """Build the LeNet that the f-DD paper uses for digits. It maps (N, 1, H, W) to flat features."""
    return nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 50, 5), nn.Dropout2d(dropout), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
    )


def build_digitnet(dropout: float) -> nn.Module:
    """Build a network that is deeper than LeNet at about the same cost.

    It uses strided convolutions instead of pooling, and channel counts that suit SIMD instructions.
    """

    def build_block(in_channels: int, out_channels: int, kernel: int, stride: int, padding: int) -> list[nn.Module]:
        convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, bias=False)
        return [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]

    stages = [(1, 32, 5, 2, 2), (32, 64, 3, 2, 1), (64, 64, 3, 1, 0), (64, 128, 3, 2, 0)]
    return nn.Sequential(*(layer for stage in stages for layer in build_block(*stage)), nn.Flatten())


SMALL_NETWORKS = {"lenet": build_lenet, "digitnet": build_digitnet}
