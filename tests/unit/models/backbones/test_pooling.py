import pytest
import torch

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.models.backbones.pooling import add_pooling
from fdd_cli.utils.errors import InputError
from tests.support.backbones import save_unpooled_model


@pytest.mark.parametrize(
    ("architecture", "pool"),
    [("test_vit", lambda tokens: tokens[:, 1:].mean(1)), ("test_resnet", lambda maps: maps.mean((2, 3)))],
)
def test_tokens_and_maps_are_pooled(architecture, pool):
    network, images = save_unpooled_model(architecture), torch.rand(2, 3, 160, 160) * 255
    (trunk,) = build_backbone(ModelConfig(backbone="local-dir:unpooled", image_size=160)).trunks
    assert trunk.width == network.num_features
    assert torch.allclose(trunk(images), pool(network(trunk.normalize(images))), atol=1e-5)


def test_channels_last_maps_are_pooled_and_unknown_outputs_are_rejected():
    network, maps = torch.nn.Identity(), torch.rand(2, 3, 4, 5)
    network.output_fmt, network.num_features = "NHWC", 5
    pooled, width = add_pooling(network, maps, "custom")
    assert width == 5
    assert torch.equal(pooled(maps), maps.mean((1, 2)))
    for output in ([maps], maps[..., :2]):
        with pytest.raises(InputError, match="cannot be pooled"):
            add_pooling(network, output, "custom")
