import numpy as np
import pytest
from PIL import Image

from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.decoding import decode_sample
from fdd_cli.data.images import resized_cache
from fdd_cli.data.scan import scan_images


@pytest.fixture
def no_size_threshold(monkeypatch):
    monkeypatch.setattr(resized_cache, "_MIN_FILE_BYTES", 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic"])
@pytest.mark.parametrize(
    ("height", "mode"), [(100, "RGB"), (505, "L"), (511, "RGB"), (1030, "RGB"), (1599, "L"), (1610, "RGB")]
)
def test_cached_images_equal_decoded_images(name, height, mode, no_size_threshold):
    noise = np.random.default_rng(0).integers(0, 256, (60, 60, 3), np.uint8)
    height = min(height, 200) if name == "a.heic" else height
    Image.fromarray(noise).convert(mode).resize((height + 9, height)).save(name, compress_level=1)
    dataset, sizes = Dataset("a", [Sample(name, None)]), (20, 40, 63, 64, 100, 200)
    scan_images([dataset], 1, sizes=sizes)
    for size in sizes:
        for channels in (1, 3):
            assert np.array_equal(
                decode_sample(dataset.samples[0], size, channels), decode_sample(Sample(name, None), size, channels)
            )
