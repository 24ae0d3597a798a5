"""Decode the image URLs, label cells and JSON tasks in Label Studio's exports."""

import json
import os
import re
from typing import Any
from urllib.parse import unquote

#: Header keys of the columns that every export adds.
METADATA_HEADERS = ("annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement")

_HOST = r"(?:https?://[^/]+(?:/[^?]*?)?)?"
_LOCAL_FILE_URL = re.compile(_HOST + r"/data/local-files/?\?d=(.+)")
_UPLOAD_URL = re.compile(_HOST + r"/data/upload/(?:\d+/)?([^/]+)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def decode_image_url(cell: str, keep_upload_prefix: bool = False) -> str:
    """Return the path in a local-files URL, the file name in an upload URL, or any other `cell` unchanged."""
    if "/data/" not in cell:
        return cell
    if match := _LOCAL_FILE_URL.fullmatch(cell):
        return unquote(match[1])
    if is_upload_url(cell):
        name = unquote(cell.rpartition("/")[2])
        return name if keep_upload_prefix else _UPLOAD_PREFIX.sub("", name)
    return cell


def is_upload_url(cell: str) -> bool:
    return bool(_UPLOAD_URL.fullmatch(cell)) and not os.path.isfile(cell)


def normalize_upload_name(name: str) -> str:
    """Return a key that is equal for an original file name and for the name under which its upload is stored."""
    # The replacements are those of Django's get_valid_filename.
    return re.sub(r"[^-\w.]", "", _UPLOAD_PREFIX.sub("", name).replace(" ", "_"))


def decode_choices(cell: str) -> list[str] | None:
    """Return the classes in a label cell, or None if it holds another type of annotation, such as boxes."""
    if not cell.startswith(('{"', "[{")):
        return [cell]
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        return [cell]
    choices = value.get("choices") if isinstance(value, dict) else None
    return list(map(str, choices)) if isinstance(choices, list) else None


def flatten_task(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Convert a task of the full JSON export to one record for each annotation. Other records are unchanged.

    Raises KeyError, TypeError or AttributeError if an annotation is malformed.
    """
    if not isinstance(task.get("data"), dict) or "annotations" not in task:
        return [task]
    annotations = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    records = []
    for annotation in annotations:
        results = [result for result in annotation["result"] if result["type"] == "choices"]
        labels = {result["from_name"]: result["value"] for result in results}
        if annotation["result"] and not results:
            labels = {"label": annotation["result"]}
        records.append(task["data"] | labels)
    return records or [task["data"]]
