import numpy as np
import pytest
import timm
import torch
from PIL import Image

from fdd_cli.config.run_spec import RunSpec
from fdd_cli.features.extraction import FeatureExtractor
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.runtime.device import DeviceContext

#: These cover both common normalizations and none, fixed input sizes, token and average pooling, and a hidden head.
ARCHITECTURES = [
    "resnet10t",
    "mobilenetv3_small_050",
    "tf_efficientnet_lite0",
    "convnext_atto",
    "regnetx_002",
    "mobilevit_xxs",
]
ARCHITECTURES += [
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "swin_tiny_patch4_window7_224",
    "levit_128s",
]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_features_match_timm_preprocessing_and_forward_pass(name):
    spec = RunSpec(backbone=name, weights="random", image_size=128, device="cpu", precision="fp32")
    backbone = build_backbone(spec.model)
    (trunk,) = backbone.trunks
    pixels = np.random.default_rng(0).integers(0, 256, (128, 128, 3), dtype=np.uint8)
    config = timm.data.resolve_model_data_config(trunk.network) | {"input_size": (3, 128, 128), "crop_pct": 1}
    with torch.no_grad():
        expected = trunk.network(timm.data.create_transform(**config)(Image.fromarray(pixels))[None])
    extractor = FeatureExtractor(backbone, trunk, DeviceContext.from_config(spec.runtime, spec.model))
    extractor.batch_size = 2
    assert expected.shape == (1, trunk.width)
    torch.testing.assert_close(
        extractor(torch.from_numpy(pixels)[None]), expected, rtol=0, atol=1e-3 * expected.abs().max()
    )


def test_batch_size_is_halved_until_it_fits_in_memory():
    spec = RunSpec(backbone="lenet", image_size=20, device="cpu")
    backbone, pixels, max_batch_size = (
        build_backbone(spec.model),
        torch.randint(256, (50, 20, 20, 1), dtype=torch.uint8),
        20,
    )
    extractor = FeatureExtractor(backbone, backbone.trunks[0], DeviceContext.from_config(spec.runtime, spec.model))
    expected = extractor(pixels)

    def allocate(_, inputs):
        if len(inputs[0]) > max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    extractor.trunk.network.register_forward_pre_hook(allocate)
    torch.testing.assert_close(extractor(pixels), expected)
    max_batch_size = 0
    with pytest.raises(torch.OutOfMemoryError):
        extractor(pixels)
