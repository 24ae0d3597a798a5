"""Removal of metadata from JPEG and PNG files that Pillow rejects because of it."""

import re
import zlib

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
#: Ancillary chunks that affect the pixels or the frame count.
_PNG_PIXEL_CHUNKS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")
_JPEG_MARKER = re.compile(rb"\xff+([^\xff\0])")
_START_OF_SCAN, _APP0, _APP1, _APP14, _APP15 = 0xDA, 0xE0, 0xE1, 0xEE, 0xEF


def strip_metadata(content: bytes) -> tuple[bytes, bytes]:
    """Return the file without its metadata, and its EXIF block. Other formats are returned unchanged."""
    if content.startswith(PNG_SIGNATURE):
        return _strip_png_metadata(content)
    return _strip_jpeg_metadata(content) if content.startswith(JPEG_SIGNATURE) else (content, b"")


def _strip_png_metadata(content: bytes) -> tuple[bytes, bytes]:
    parts, exif, offset = [PNG_SIGNATURE], b"", len(PNG_SIGNATURE)
    while offset < len(content):
        # A chunk is a 4-byte length, a 4-byte type, the data and a 4-byte CRC.
        chunk = content[offset : offset + 12 + int.from_bytes(content[offset : offset + 4])]
        offset += len(chunk)
        chunk_type = chunk[4:8]
        if not chunk_type[:1].islower() or chunk_type in _PNG_PIXEL_CHUNKS:
            parts.append(chunk)
        elif chunk_type == b"eXIf" and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            exif = chunk[8:-4]
    return b"".join(parts), exif


def _strip_jpeg_metadata(content: bytes) -> tuple[bytes, bytes]:
    parts, exif, offset = [content[:2]], b"", 2
    while (match := _JPEG_MARKER.match(content, offset)) and (marker := match[1][0]) != _START_OF_SCAN:
        # The 2-byte length after a marker includes itself.
        end = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        payload = content[match.end() + 2 : end]
        # Complete JFIF and Adobe segments declare the color space.
        declares_color_space = marker in (_APP0, _APP14) and len(payload) >= 12
        if declares_color_space or not _APP0 <= marker <= _APP15:
            parts.append(content[offset:end])
        elif marker == _APP1 and payload.startswith(b"Exif\0\0"):
            exif = exif or payload
        offset = end
    return b"".join([*parts, content[offset:]]), exif
