"""Produce and cache the inputs of training and inference: decoded pixels, or backbone features."""

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from fdd_cli.config.components import DEFAULT_BACKBONE
from fdd_cli.data.cache import ArrayView, CacheTable, get_or_compute
from fdd_cli.data.dataset import Sample
from fdd_cli.data.decoding import decode_samples
from fdd_cli.features.cpu_transformer import CpuBlocks, is_standard_vit
from fdd_cli.features.token_merging import MERGED_TOKEN_COUNT
from fdd_cli.models.backbones.backbone import PRETRAINED, Backbone, Trunk
from fdd_cli.models.backbones.small_networks import SMALL_NETWORKS
from fdd_cli.runtime import distributed
from fdd_cli.runtime.device import DeviceContext, get_thread_count, has_kernels
from fdd_cli.runtime.prefetch import prefetch_batches
from fdd_cli.utils.errors import FddError

_CHUNK_BYTES = 2**24
#: The indices of some samples, and the indices of the trunks whose features they lack.
_Job = tuple[list[int], list[int]]


class FeatureExtractor:
    """A frozen copy of one trunk, optimized for inference."""

    def __init__(
        self, backbone: Backbone, trunk: Trunk, device_context: DeviceContext, approximate: bool = False
    ) -> None:
        self.backbone, self.device = backbone.materialize(), device_context.device
        precision = get_inference_dtype(backbone, trunk, device_context, approximate)
        self.dtype = precision if precision.is_floating_point else torch.float32
        self.trunk = copy.deepcopy(trunk).eval().to(self.device)
        network = self.trunk.network
        if trunk.name not in SMALL_NETWORKS and has_kernels(self.device, precision) and is_standard_vit(network):
            network.blocks = CpuBlocks(network, precision, uses_token_merging(backbone, trunk, device_context))
        network.to(dtype=self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.batch_size = get_batch_size(backbone, device_context)

    def __call__(self, pixels: Tensor) -> Tensor:
        """Return float32 features (N, width) for uint8 `pixels` (N, H, W, C). Halve the batch size if out of memory."""
        while True:
            try:
                return torch.cat([self._encode(batch.to(self.device)) for batch in pixels.split(self.batch_size)])
            except RuntimeError as error:
                # MPS raises a plain RuntimeError, which only its message identifies.
                if self.batch_size == 1 or "out of memory" not in str(error):
                    raise
            self.batch_size //= 2

    @torch.no_grad()
    def _encode(self, batch: Tensor) -> Tensor:
        # Kernel selection depends on the shape. Padding to one shape makes features independent of the batch size.
        padded = torch.cat([batch, batch.new_zeros(self.batch_size - len(batch), *batch.shape[1:])])
        images = self.trunk.normalize(self.backbone.center_crop(self.backbone.to_float(padded)))
        # Copy, because the class token may be a view that keeps the storage of all tokens alive.
        return self.trunk.network(images.to(self.dtype))[: len(batch)].to(torch.float32, copy=True)


def _is_default_backbone(backbone: Backbone, trunk: Trunk) -> bool:
    return (backbone.name, trunk.name) == (PRETRAINED, DEFAULT_BACKBONE)


def uses_token_merging(backbone: Backbone, trunk: Trunk, device_context: DeviceContext) -> bool:
    return device_context.use_token_merging and _is_default_backbone(backbone, trunk)


def get_inference_dtype(
    backbone: Backbone, trunk: Trunk, device_context: DeviceContext, approximate: bool = False
) -> torch.dtype:
    """Return the dtype in which `trunk` extracts features: int8, bf16 or fp32.

    fp16 is never used, because a network cast entirely to it overflows. The small networks are cheap, so they use fp32
    unless `approximate` is set.
    """
    if device_context.use_int8 and _is_default_backbone(backbone, trunk):
        return torch.int8
    prefers_speed = approximate or trunk.name not in SMALL_NETWORKS
    return device_context.dtype if device_context.dtype == torch.bfloat16 and prefers_speed else torch.float32


def get_batch_size(backbone: Backbone, device_context: DeviceContext) -> int:
    """Return the initial inference batch size.

    It is small on a CPU, so that activations fit in its cache. On a GPU, `FeatureExtractor` halves it until it fits.
    """
    size_at_224, max_size = (8, 128) if device_context.device.type == "cpu" else (128, 1024)
    return max(1, min(max_size, int(size_at_224 * (224 / backbone.image_size) ** 2)))


def iter_batches(rows: ArrayView, size: int, device_context: DeviceContext) -> Iterator[Tensor]:
    """Yield batches of `size` rows on the device. They are prefetched except on a CPU, which has no idle cores."""
    slices = (slice(start, start + size) for start in range(0, len(rows), size))
    if device_context.device.type == "cpu":
        return (torch.from_numpy(rows.read(part)).to(device_context.device) for part in slices)
    return prefetch_batches(rows.read, slices, device_context.device)


def _get_chunk_size(backbone: Backbone, device_context: DeviceContext) -> int:
    """Return the number of images to decode at once: 1 to 16 whole batches, of about `_CHUNK_BYTES` at most."""
    batch = get_batch_size(backbone, device_context)
    return batch * max(1, min(16, _CHUNK_BYTES // (backbone.resize_size**2 * backbone.channels * batch)))


class _LazyPixels:
    """An array-like of uint8 pixels (N, H, W, C) that decodes images when it is indexed."""

    dtype = np.dtype(np.uint8)

    def __init__(self, samples: Sequence[Sample], backbone: Backbone, device_context: DeviceContext) -> None:
        self.samples, self.decode_args = samples, (backbone.resize_size, backbone.channels, device_context.threads)

    def __getitem__(self, indices: Iterable[int]) -> np.ndarray:
        return decode_samples([self.samples[i] for i in indices], *self.decode_args)


def decode_lazily(samples: Sequence[Sample], backbone: Backbone, device_context: DeviceContext) -> ArrayView:
    """Return a view of the samples' pixels that decodes on access, without caching. Use it for a single pass."""
    return ArrayView([cast(np.ndarray, _LazyPixels(samples, backbone, device_context))], [np.arange(len(samples))])


def load_pixels(
    samples: Sequence[Sample], backbone: Backbone, device_context: DeviceContext, description: str
) -> ArrayView:
    """Return the samples' uint8 pixels (N, H, W, C), decoding and caching those that are missing."""
    size, channels = backbone.resize_size, backbone.channels
    pixels = _LazyPixels(samples, backbone, device_context)
    table = CacheTable(f"pixels-{size}x{channels}", (size, size, channels), np.uint8)
    keys = [sample.digest for sample in samples]
    chunk_size = _get_chunk_size(backbone, device_context)
    return get_or_compute([table], keys, lambda indices, _: [pixels[indices]], description, chunk_size)


def extract_features(
    samples: Sequence[Sample], backbone: Backbone, device_context: DeviceContext, description: str
) -> ArrayView:
    """Return the samples' float32 features (N, sum(widths)), extracting and caching those that are missing.

    Each trunk has its own cache table, so backbones that share a trunk share its features. Under torchrun, extraction
    is divided among the ranks.
    """
    get_extractor = cache(lambda index: FeatureExtractor(backbone, backbone.trunks[index], device_context))
    keys, is_cpu = [sample.digest for sample in samples], device_context.device.type == "cpu"
    # A GPU is idle while the first batch of a chunk is decoded, so it gets large chunks.
    step = _get_chunk_size(backbone, device_context) if is_cpu else get_batch_size(backbone, device_context)
    chunk = step if is_cpu else 32 * step

    def extract(indices: list[int], trunk_indices: list[int]) -> list[np.ndarray]:
        decoding_context = replace(device_context, threads=get_thread_count())
        pixels = decode_lazily([samples[i] for i in indices], backbone, decoding_context)
        batches = iter_batches(pixels, step, device_context)
        parts = [[get_extractor(i)(batch) for i in trunk_indices] for batch in batches]
        features = [torch.cat(outputs).cpu().numpy() for outputs in zip(*parts, strict=True)]
        if not all(np.isfinite(part).all() for part in features):
            raise FddError("The backbone's features are not finite. Check its weights, or use --precision fp32.")
        return features

    def make_table(trunk: Trunk) -> CacheTable:
        precision = str(get_inference_dtype(backbone, trunk, device_context)).removeprefix("torch.")
        merging = f"-merged{MERGED_TOKEN_COUNT}" if uses_token_merging(backbone, trunk, device_context) else ""
        variant = f"{backbone.resize_size}-{backbone.image_size}-{device_context.device.type}{merging}-{precision}"
        return CacheTable(f"features-{trunk.name[:80]}-{trunk.weights_hash}-{variant}", (trunk.width,), np.float32)

    tables = [make_table(trunk) for trunk in backbone.trunks]

    def fill_cache(dispatch: Callable[[Sequence[_Job]], list[list[np.ndarray]]]) -> None:
        def extract_on_all_ranks(indices: list[int], trunk_indices: list[int]) -> list[np.ndarray]:
            size = math.ceil(len(indices) / distributed.get_world_size())
            parts = dispatch([(indices[start : start + size], trunk_indices) for start in range(0, len(indices), size)])
            return [np.concatenate(shards) for shards in zip(*parts, strict=True)]

        get_or_compute(tables, keys, extract_on_all_ranks, description, chunk * distributed.get_world_size())

    if distributed.is_collective():
        with device_context.use_idle_cpus(int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
            distributed.run_coordinated(lambda job: extract(*job), fill_cache)
    return get_or_compute(tables, keys, extract, description, chunk)
