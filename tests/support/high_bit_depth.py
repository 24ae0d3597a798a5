"""Image sets with the same content at different bit depths."""

import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

RAMP = np.add.outer(np.arange(32), np.arange(32)).clip(4, 58) / 54 - 4 / 54
#: 12 images that differ only in brightness, which per-image normalization would remove.
INTENSITIES = [RAMP * gain for gain in np.linspace(0.1, 1, 12)]
EXPECTED_PIXELS = (np.stack(INTENSITIES) * 255).round()[..., None]
CORNER = np.s_[:2, :2]


def make_gray_writer(convert, dtype, suffix="tif"):
    return lambda intensity, stem: Image.fromarray(convert(intensity).astype(dtype)).save(f"{stem}.{suffix}")


def make_tiff_writer(convert, dtype, photometric=1, deflate=False):
    """Return a writer for a TIFF layout that Pillow can read but cannot write."""

    def write(intensity, stem):
        values = convert(intensity).astype(dtype)
        order = ">" if values.dtype.byteorder == ">" else "<"
        body = zlib.compress(values.tobytes()) if deflate else values.tobytes()
        tags = {256: 32, 257: 32, 258: 8 * values.itemsize, 259: 8 if deflate else 1, 262: photometric, 273: 134}
        tags |= {277: values[0, 0].size, 278: 32, 279: len(body), 339: " uif".index(values.dtype.kind)}
        entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
        header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, len(tags))
        Path(f"{stem}.tif").write_bytes(header + entries + bytes(4) + body)

    return write


def write_rgb_png(intensity, stem):
    rows = b"".join(b"\0" + row.tobytes() for row in to_rgb(intensity * 4095).astype(">u2"))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 32, 32, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    Path(f"{stem}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def to_rgb(values):
    return np.stack([values] * 3, 2)


def make_alpha_writer(gray_level):
    def write(intensity, stem):
        alpha = Image.fromarray((intensity * 255).round().astype(np.uint8))
        Image.merge("LA", [Image.new("L", (32, 32), gray_level), alpha]).save(f"{stem}.png")

    return write


def with_value(values, value, index):
    values = values.copy()
    values[index] = value
    return values


def write_image_set(directory, write, intensities=INTENSITIES):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for i, intensity in enumerate(intensities):
        write(intensity, f"{directory}/{i:02}")
    return directory


WRITE_8_BITS, WRITE_12_BITS, WRITE_16_BITS = (
    make_gray_writer(lambda intensity, n=n: (intensity * (2**n - 1)).round(), f"u{-(-n // 8)}") for n in (8, 12, 16)
)
WRITERS = {
    "10 bits": make_gray_writer(lambda intensity: intensity * 1023, "u2", "png"),
    "12 bits": WRITE_12_BITS,
    "14 bits, big-endian": make_gray_writer(lambda intensity: intensity * 16383, ">u2"),
    "16 bits": WRITE_16_BITS,
    "narrow range": make_gray_writer(lambda intensity: intensity * 900 + 30_000, "u2"),
    "signed": make_tiff_writer(lambda intensity: intensity * 3000 - 1000, "i2"),
    "signed, full range": make_tiff_writer(lambda intensity: intensity * 65535 - 32768, ">i2", deflate=True),
    "signed, with no-data": make_tiff_writer(lambda intensity: with_value(intensity * 4095, -32768, CORNER), "i2"),
    "32 bits": make_gray_writer(lambda intensity: intensity * 1e6, "i4"),
    "32 bits, unsigned": make_tiff_writer(lambda intensity: intensity * 4e9, "u4"),
    "white is zero": make_tiff_writer(lambda intensity: (1 - intensity) * 4095, "u2", photometric=0),
    "tiny floats": make_gray_writer(lambda intensity: intensity * 1e-9, "f4"),
    "large floats": make_gray_writer(lambda intensity: intensity * 7e8 - 2e8, "f4"),
    "floats from -1": make_gray_writer(lambda intensity: intensity * 2 - 1, "f4"),
    "overshoot": make_gray_writer(lambda intensity: intensity + 0.1 * (intensity == 1) - 0.02 * (intensity == 0), "f4"),
    **{
        f"with {invalid}": make_gray_writer(
            lambda intensity, invalid=invalid: with_value(intensity, invalid, CORNER), "f4"
        )
        for invalid in (np.nan, -np.inf, -9999)
    },
    "hot pixels": make_gray_writer(lambda intensity: with_value(intensity * 4095, 65535, np.s_[0, :2]), "u2"),
    "RGB PNG": write_rgb_png,
    "RGB TIFF": make_tiff_writer(lambda intensity: to_rgb(intensity * 1023), "u2", photometric=2),
    "packed RGB TIFF": make_tiff_writer(lambda intensity: to_rgb(intensity * 4095), ">u2", photometric=2, deflate=True),
    "white with alpha": make_alpha_writer(255),
}
