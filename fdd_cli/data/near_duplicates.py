"""Near-duplicate detection: pairs of images whose distance is small relative to the local scale of both.

An image's local scale is its distance to its k-th nearest neighbor in a reference sample. The ratio is relative, so a
dataset whose images all look similar does not become one group of duplicates.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fdd_cli.data.cache import ArrayView, CacheTable, get_or_compute
from fdd_cli.data.dataset import Sample
from fdd_cli.data.decoding import decode_samples

#: Distance ratios below which a pair is a near duplicate. Different images often share a layout, so the threshold for
#: thumbnails is stricter.
MAX_FEATURE_RATIO, MAX_THUMBNAIL_RATIO = 0.3, 0.1
#: The threshold for pairs that both the features and the thumbnails find.
_MAX_JOINT_RATIO = 0.45
#: The local scale is the distance to the 20th nearest of 1,024 references, which is independent of the dataset's size.
_REFERENCE_COUNT, _SCALE_NEIGHBOR_RANK = 1024, 20
#: Lower bound of the local scale, as a fraction of the RMS distance between images. In a long burst of frames, all of
#: an image's neighbors are its duplicates.
_MIN_SCALE_FRACTION = 0.25
_MAX_EXACT_COUNT, _LEAF_SIZE, _TREE_COUNT, _PROJECTION_DIM = 4096, 512, 6, 32
_MAX_NEIGHBORS = 16
#: Thumbnails are averaged from a larger image, because decoding a JPEG at a very small scale causes a subpixel shift.
_DESCRIPTOR_GRID_SIZE, DECODED_SIZE = 16, 64


class DuplicatePairs(NamedTuple):
    """Index pairs, of shape (P, 2) with the lower first, and their distances over the local scale, of shape (P,)."""

    pairs: np.ndarray
    ratios: np.ndarray

    @property
    def keys(self) -> np.ndarray:
        return self.pairs[:, 0] << 32 | self.pairs[:, 1]

    def subset(self, selection: np.ndarray) -> "DuplicatePairs":
        return DuplicatePairs(self.pairs[selection], self.ratios[selection])

    @classmethod
    def merge(cls, parts: Sequence["DuplicatePairs"]) -> "DuplicatePairs":
        """Return the distinct pairs of `parts`, in order of increasing distance ratio."""
        pairs = np.concatenate([np.empty((0, 2), np.int64), *(part.pairs for part in parts)])
        ratios = np.concatenate([np.empty(0, np.float32), *(part.ratios for part in parts)])
        ordered = cls(pairs, ratios).subset(np.argsort(ratios, kind="stable"))
        return ordered.subset(np.sort(np.unique(ordered.keys, True)[1]))

    def find_groups(self, count: int, max_sizes: np.ndarray | None = None) -> np.ndarray:
        """Return the lowest index in each sample's connected component. Shape (count,).

        Pairs are merged in order. A merge is skipped if it would exceed the component's entry in `max_sizes`, of shape
        (count,).
        """
        if not len(self.pairs):
            return np.arange(count)
        from scipy.cluster.hierarchy import DisjointSet  # Imported lazily: it is slow.

        groups, components = np.arange(count), DisjointSet(self.pairs.ravel().tolist())
        for a, b in self.pairs.tolist():
            if max_sizes is None or components.subset_size(a) + components.subset_size(b) <= max_sizes[a]:
                components.merge(a, b)
        for members in components.subsets():
            groups[list(members)] = min(members)
        return groups


def find_feature_duplicates(features: ArrayView, max_ratio: float = MAX_FEATURE_RATIO) -> DuplicatePairs:
    """Find near duplicates by a pretrained backbone's (N, D) `features`, which also match crops and adjacent frames."""
    return _find_pairs(lambda selection: _center_and_normalize(features.read(selection)), len(features), max_ratio)


def find_thumbnail_duplicates(samples: Sequence[Sample], thread_count: int, max_ratio: float) -> DuplicatePairs:
    """Find near duplicates by thumbnails, which match recompressed, resized, mirrored or brightened copies."""
    return _find_pairs(get_thumbnail_descriptors(samples, thread_count).read, len(samples), max_ratio)


def find_duplicates_of(known: np.ndarray, descriptors: ArrayView) -> np.ndarray:
    """Return the indices of the `descriptors` (N, D) that are near duplicates of the `known` descriptors (M, D)."""

    def read_rows(selection: np.ndarray) -> np.ndarray:
        rows = descriptors.read((selection - len(known)).clip(min=0))
        rows[selection < len(known)] = known[selection[selection < len(known)]]
        return rows

    low, high = _find_pairs(read_rows, len(known) + len(descriptors), MAX_THUMBNAIL_RATIO).pairs.T
    return high[(low < len(known)) & (high >= len(known))] - len(known)


def get_thumbnail_descriptors(samples: Sequence[Sample], thread_count: int) -> ArrayView:
    """Return each sample's thumbnail descriptor, from the cache where possible. Shape (N, 304)."""

    def compute(indices: list[int], _: list[int]) -> list[np.ndarray]:
        return [_compute_descriptors(decode_samples([samples[i] for i in indices], DECODED_SIZE, 3, thread_count))]

    table = CacheTable("outlines", (_DESCRIPTOR_GRID_SIZE**2 + 3 * 4**2,), np.float32)
    return get_or_compute([table], [sample.digest for sample in samples], compute, "Finding near duplicates", 512)


def find_near_duplicates(samples: Sequence[Sample], features: ArrayView, thread_count: int) -> DuplicatePairs:
    """Return the pairs to report to users: those below either strict threshold, or the joint threshold in both."""
    feature_pairs = find_feature_duplicates(features, _MAX_JOINT_RATIO)
    thumbnail_pairs = find_thumbnail_duplicates(samples, thread_count, _MAX_JOINT_RATIO)
    is_confident = (feature_pairs.ratios < MAX_FEATURE_RATIO) | np.isin(feature_pairs.keys, thumbnail_pairs.keys)
    is_close = thumbnail_pairs.ratios < MAX_THUMBNAIL_RATIO
    return DuplicatePairs.merge([feature_pairs.subset(is_confident), thumbnail_pairs.subset(is_close)])


def get_unique_mask(features: np.ndarray) -> np.ndarray:
    """Return a mask of shape (N,) that is false for each image that is a near duplicate of an earlier image."""
    return ~np.isin(np.arange(len(features)), find_feature_duplicates(ArrayView.from_array(features)).pairs[:, 1])


def _compute_descriptors(pixels: np.ndarray) -> np.ndarray:
    """Return unit vectors of 16×16 brightness and 4×4 color that are invariant to mirroring, gain and offset.

    `pixels` has shape (N, 64, 64, 3), and the result (N, 304).
    """

    def sum_pool(grid: np.ndarray) -> np.ndarray:
        rows = grid[:, ::2] + grid[:, 1::2]
        return rows[:, :, ::2] + rows[:, :, 1::2]

    def symmetrize(grid: np.ndarray) -> np.ndarray:
        left, right = grid[:, :, : grid.shape[2] // 2], grid[:, :, ::-1][:, :, : grid.shape[2] // 2]
        return np.concatenate([left + right, np.abs(left - right)], 1).reshape(len(grid), -1)

    pooled = sum_pool(sum_pool(pixels.astype(np.uint16))).astype(np.float32)
    gray = pooled.mean(3, keepdims=True)
    brightness, color = gray - gray.mean((1, 2), keepdims=True), sum_pool(sum_pool(pooled - gray))
    return _normalize_rows(np.hstack([symmetrize(brightness), symmetrize(color / 7)]))


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)


def _center_and_normalize(features: np.ndarray) -> np.ndarray:
    return _normalize_rows(features - features.mean(1, keepdims=True))


def _compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    distances = (-2 * a) @ b.T
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return distances


def _find_pairs(read_rows: Callable[[np.ndarray], np.ndarray], count: int, max_ratio: float) -> DuplicatePairs:
    """Find the pairs with a distance ratio below `max_ratio` among `count` vectors, which `read_rows(indices)` loads.

    The search is exact up to `_MAX_EXACT_COUNT` vectors, and uses a random projection forest above that.
    """
    if count < 2:
        return DuplicatePairs.merge([])
    rng = np.random.default_rng(0)
    references = read_rows(rng.permutation(count)[:_REFERENCE_COUNT])
    # Centering avoids cancellation in small distances when all images are close together.
    center = references.mean(0)
    references = references - center
    rank = int(np.clip(count // 5, 1, _SCALE_NEIGHBOR_RANK))
    axes = references[:_PROJECTION_DIM].T
    local_scale, projections = np.empty(count, np.float32), np.empty((count, axes.shape[1]), np.float32)
    for block in np.array_split(np.arange(count), -(-count // _MAX_EXACT_COUNT)):
        rows = read_rows(block) - center
        local_scale[block] = np.partition(_compute_squared_distances(rows, references), rank)[:, rank]
        projections[block] = rows @ axes
    local_scale = local_scale.clip(min=_MIN_SCALE_FRACTION**2 * 2 * np.square(references).sum(1).mean() + 1e-10)

    partitions = []
    for _ in range(1 if count <= _MAX_EXACT_COUNT else _TREE_COUNT):
        leaves = [np.arange(count)] if count <= _MAX_EXACT_COUNT else _iter_leaves(projections, np.arange(count), rng)
        partitions += [_search_leaf(leaf, read_rows(leaf) - center, local_scale[leaf], max_ratio) for leaf in leaves]
        partitions = [DuplicatePairs.merge(partitions)]
    return partitions[0]


def _iter_leaves(projections: np.ndarray, indices: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree over `indices`. A close pair likely shares a leaf in some tree."""
    if len(indices) <= _LEAF_SIZE:
        yield indices
        return
    rows = projections[indices]
    a, b = rng.choice(len(indices), 2, replace=False)
    for half in np.array_split(indices[np.argsort(rows @ (rows[a] - rows[b]))], 2):
        yield from _iter_leaves(projections, half, rng)


def _search_leaf(leaf: np.ndarray, rows: np.ndarray, local_scale: np.ndarray, max_ratio: float) -> DuplicatePairs:
    """Compare all `rows` (M, D), whose dataset indices are `leaf` (M,). `local_scale` (M,) is squared."""
    distances = _compute_squared_distances(rows, rows)
    np.fill_diagonal(distances, np.inf)
    candidates = np.flatnonzero(distances.min(1) < max_ratio**2 * local_scale)
    ratios = distances[candidates] / np.minimum(local_scale[candidates, None], local_scale)
    nearest = np.argpartition(ratios, min(_MAX_NEIGHBORS, len(leaf) - 1))[:, :_MAX_NEIGHBORS]
    ratios = np.sqrt(np.take_along_axis(ratios, nearest, 1).clip(min=0))
    row, column = np.nonzero(ratios < max_ratio)
    return DuplicatePairs(np.sort(leaf[np.stack([candidates[row], nearest[row, column]], 1)]), ratios[row, column])
