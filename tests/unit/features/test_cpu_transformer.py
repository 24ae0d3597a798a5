"""The fused CPU transformer, compared with timm's implementation."""

import copy
from dataclasses import replace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import SwiGLUPacked
from timm.models.vision_transformer import ResPostBlock, VisionTransformer

from fdd_cli.config.components import RuntimeConfig
from fdd_cli.config.presets import resolve_settings
from fdd_cli.data.cache import list_tables
from fdd_cli.data.dataset import Sample
from fdd_cli.features import cpu_transformer
from fdd_cli.features.cpu_layers import quantize_weights
from fdd_cli.features.extraction import FeatureExtractor, extract_features
from fdd_cli.features.token_merging import merge_tokens
from fdd_cli.models.backbones.backbone import Backbone, Trunk
from fdd_cli.runtime.device import DeviceContext, has_kernels

CPU, CONFIG = torch.device("cpu"), resolve_settings({"image_size": 32}, "frozen").model
FP32_CONTEXT = DeviceContext(CPU, torch.float32, 1)
CONTEXTS = {
    torch.float32: (FP32_CONTEXT, 1e-5),
    torch.bfloat16: (replace(FP32_CONTEXT, dtype=torch.bfloat16), 0.03),
    torch.int8: (replace(FP32_CONTEXT, use_int8=True), 0.03),
}
PIXELS = torch.randint(256, (6, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
FULL_SIZE_CONFIG = resolve_settings({}, "frozen").model
#: Images with 36 uniformly colored patches on a black background.
PATCH_IMAGES = (
    torch.nn.functional.pad(PIXELS[:4, :6, :6], (0, 0, 0, 10, 0, 10)).repeat_interleave(14, 1).repeat_interleave(14, 2)
)
VARIANTS = {
    "layer scales": {"init_values": 0.5},
    "registers, no biases": {"reg_tokens": 2, "qkv_bias": False, "pre_norm": True},
    "attention pooling": {"class_token": False, "global_pool": "map", "act_layer": "gelu_tanh"},
    "mean pooling": {"global_pool": "avg"},
    "gated": {"mlp_layer": SwiGLUPacked, "act_layer": "silu"},
    "normed keys": {"qk_norm": True},
    "norms last": {"block_fn": ResPostBlock},
}

pytestmark = pytest.mark.skipif(not has_kernels(CPU, torch.int8), reason="not an x86 processor with AVX2")


def build_transformer(config=CONFIG, patch_size=8, depth=3, **options):
    """Build a ViT with the default backbone's name, perturbed weights, and an outlier channel as in trained ViTs."""
    torch.manual_seed(0)
    network = VisionTransformer(
        config.image_size, patch_size, num_classes=0, embed_dim=64, depth=depth, num_heads=2, **options
    ).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        network.pos_embed[..., 5] += 20
    return Backbone([Trunk(CONFIG.backbone, network, 64, [0.5] * 3, [0.5] * 3)], config)


def build_full_size_transformer():
    """Build a ViT with the default's token count and depth. Zero position embeddings make equal patches equal."""
    backbone = build_transformer(FULL_SIZE_CONFIG, 14, 12, init_values=0.1)
    backbone.trunks[0].network.pos_embed.data.zero_()
    return backbone


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", CONTEXTS, ids=str)
def test_features_match_timm_and_are_independent_of_the_batch(variant, dtype):
    if not has_kernels(CPU, dtype):
        pytest.skip("no native bf16")
    backbone, (device_context, tolerance) = build_transformer(**VARIANTS[variant]), CONTEXTS[dtype]
    expected = copy.deepcopy(backbone)(backbone.to_float(PIXELS))
    extractor = FeatureExtractor(backbone, backbone.trunks[0], device_context)
    extractor.batch_size = 4
    features = extractor(PIXELS)
    assert (features - expected).norm() < tolerance * expected.norm()
    assert torch.equal(extractor(PIXELS[[5, 2]]), features[[5, 2]])
    assert torch.equal(backbone(backbone.to_float(PIXELS)), expected)


def test_approximations_need_auto_precision_and_use_a_separate_cache_table(monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", "cache")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    backbone, samples = build_full_size_transformer(), [Sample("a", None, PATCH_IMAGES[0].numpy(), bytes(16))]
    approximate, exact = (
        extract_features(
            samples,
            backbone,
            DeviceContext.from_config(RuntimeConfig(device="cpu", precision=precision), FULL_SIZE_CONFIG),
            "",
        ).read()
        for precision in ("auto", "fp32")
    )
    assert [stem.name.partition("-cpu-")[2].rpartition("-")[0] for stem in list_tables()] == [
        "float32",
        "merged193-int8",
    ]
    assert 1e-4 < abs(approximate - exact).max() < 0.2
    assert not any(
        DeviceContext.from_config(RuntimeConfig(device="cpu"), config).use_token_merging
        for config in (CONFIG, FULL_SIZE_CONFIG.model_copy(update={"weights": "custom.pt"}))
    )


@pytest.mark.parametrize("dtype", CONTEXTS, ids=str)
def test_merging_identical_patches_is_lossless_and_independent_of_the_batch(dtype):
    if not has_kernels(CPU, dtype):
        pytest.skip("no native bf16")
    backbone, (device_context, tolerance) = build_full_size_transformer(), CONTEXTS[dtype]
    expected = copy.deepcopy(backbone)(backbone.to_float(PATCH_IMAGES))
    extractor = FeatureExtractor(backbone, backbone.trunks[0], replace(device_context, use_token_merging=True))
    with mock.patch.object(cpu_transformer, "merge_tokens", wraps=merge_tokens) as merge_spy:
        features = extractor(PATCH_IMAGES)
    assert merge_spy.call_count == 1
    assert (features - expected).norm() < max(tolerance, 1e-4) * expected.norm()
    assert torch.equal(extractor(PATCH_IMAGES[[3, 1]]), features[[3, 1]])


def test_merged_token_gets_proportional_attention_in_bf16():
    queries, keys, values = torch.randn(3, 2, 2, 4, 8, generator=torch.Generator().manual_seed(0))
    members, sizes = [0, 1, 1, 1, 1, 1, 2, 3], torch.tensor([1.0, 5, 1, 1])
    expected = cpu_transformer._attend(queries, keys[:, :, members], values[:, :, members], None)
    rounded = (part.bfloat16() for part in (queries, keys, values))
    actual = cpu_transformer._attend(*rounded, sizes.log().expand(2, 1, 1, -1))
    torch.testing.assert_close(actual.float(), expected, rtol=0, atol=0.04)


@given(st.integers(0, 2**31), st.integers(3, 12))
def test_merging_preserves_the_class_token_the_mean_and_an_outlier_patch(seed, token_count):
    rng = torch.Generator().manual_seed(seed)
    tokens = 1 + 0.01 * torch.randn(2, 12, 8, generator=rng).round()
    tokens[:, 7] *= -1
    attention = 0.1 + torch.rand(2, 12, generator=rng)
    means, sizes = merge_tokens(tokens, attention, token_count)
    assert means.shape == (2, token_count, 8)
    assert sizes.min() >= 1
    assert torch.equal(means[:, 0], tokens[:, 0])
    assert (means == tokens[:, 7:8]).all(2).any(1).all()
    torch.testing.assert_close((means * sizes[..., None]).sum(1), tokens.sum(1))


@given(st.integers(0, 2**31), st.floats(-3, 3))
def test_sum_of_two_int8_products_fits_in_16_bits(seed, mean):
    weight = mean + torch.randn(8, 32, generator=torch.Generator().manual_seed(seed)) ** 3
    quantized, scales = quantize_weights(weight)
    pairs = quantized.int().view(8, -1, 2)
    assert 255 * max(pairs.clamp(min=0).sum(2).max(), -pairs.clamp(max=0).sum(2).min()) < 2**15
    assert ((quantized * scales[:, None] - weight).abs() <= 0.501 * scales[:, None]).all()
