"""The model that a run saves: it takes images, whichever regime trained it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fdd_cli.data import in_memory
from fdd_cli.data.classes import Classes
from fdd_cli.data.images.conversion import IntensityRange, iter_model_inputs
from fdd_cli.data.intensity_ranges import parse_stored_ranges
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.models.postprocessing import Postprocessor
from fdd_cli.schemas.predictions import Prediction
from fdd_cli.utils.errors import InputError


class Classifier(nn.Module):
    """Maps uint8 images (N, side, side, channels) to log-probabilities over `classes`."""

    def __init__(self, backbone: Backbone, head: Ensemble, classes: list[str]) -> None:
        super().__init__()
        self.backbone, self.head, self.classes = backbone, head, classes
        #: The intensity ranges for high-bit-depth and transparent images, as in spec.json.
        self.stored_ranges: dict[str, list[dict[str, Any]]] | None = {}
        #: The run's `--channels`.
        self.bands: tuple[int, ...] = ()

    @property
    def side(self) -> int:
        return self.backbone.resize_size

    @property
    def channels(self) -> int:
        return self.backbone.channels

    @property
    def intensity_ranges(self) -> list[IntensityRange] | None:
        return None if self.stored_ranges is None else parse_stored_ranges(self.stored_ranges)

    @torch.no_grad()
    def predict(self, images: Any) -> list[Prediction]:
        """Return the row of `fdd predict` for each of `images`: one or several paths, PIL images or arrays."""
        images, device = in_memory.to_image_list(images), next(self.parameters()).device

        def compute_probabilities(batch: np.ndarray) -> np.ndarray:
            return self.eval()(torch.from_numpy(batch).to(device)).float().exp().cpu().numpy()

        unknown_label, calibrated = Classes(self.classes, {}).unknown_label, self.head.calibrator is not None
        processor = Postprocessor(
            compute_probabilities, self.classes, unknown_label, calibrated, self.head.novelty_threshold
        )
        opener = partial(in_memory.decode_input_image, bands=self.bands)
        inputs = iter_model_inputs(images, self.side, self.channels, self.intensity_ranges, opener)
        return list(processor.predict_rows(map(in_memory.get_image_path, images), inputs))

    def without_unused_calibrator(self) -> "Classifier":
        """Return a faster model with the same labels: the calibrator changes none unless it may reject an image."""
        may_reject = self.head.novelty_threshold < 1
        return self if may_reject else Classifier(self.backbone, self.head.without_calibrator(), self.classes)

    def select_member(self, name: str) -> "Classifier":
        """Return the candidate `name` as a model of its own."""
        return Classifier(self.backbone, Ensemble({name: self.head.members[name]}, {name: 1}), self.classes)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.dtype != torch.uint8 or pixels.shape[1:] != (self.side, self.side, self.channels):
            raise InputError(
                f"The model takes uint8 images of shape N×{self.side}×{self.side}×{self.channels}, and got "
                f"{pixels.dtype} {tuple(pixels.shape)}. Use fdd_cli.read_images to prepare them."
            )
        return self.head(self.backbone(self.backbone.center_crop(self.backbone.to_float(pixels))))
