"""Build the HTML page of `fdd review`. This module assembles the data that the page's script renders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fdd_cli.data.annotations.file_format import format_image_id, format_queries
from fdd_cli.data.cache import compute_digest
from fdd_cli.data.dataset import Sample
from fdd_cli.reporting.galleries import PredictedImages, sample_evenly
from fdd_cli.reporting.html import render_template
from fdd_cli.reporting.thumbnails import PREVIEW_SIZE, THUMBNAIL_SIZE, encode_thumbnails
from fdd_cli.utils.files import FORMULA_PREFIXES, encode_utf8

MAX_QUERY_COUNT = 1000
#: The total number of source examples over all classes, and likewise of target images. It bounds the page size.
_MAX_CLASS_IMAGES = 2000
_EXAMPLE_COUNT, _IMAGES_PER_CLASS, _LOW_CONFIDENCE_COUNT, _IMAGES_PER_CLUSTER = 4, 16, 48, 16


@dataclass(frozen=True)
class AnnotationJob:
    """The samples to annotate, and the command that reads the annotations."""

    title: str
    samples: Sequence[Sample]
    classes: Sequence[str]
    unknown_label: str
    #: The source samples of each class, the most typical first.
    examples: Mapping[str, Sequence[Sample]]
    #: Pages with the same `storage_id` share their annotations in the browser's local storage.
    storage_id: str
    file_name: str
    command: str
    threads: int
    notes: list[str]


def render_blind_page(job: AnnotationJob) -> str:
    """Render a page for annotating a random sample. It contains no predictions, which would bias the annotator."""
    images = _make_entries(job.samples, job.threads, PREVIEW_SIZE)
    image_ids, queue = [format_image_id(sample.fingerprint) for sample in job.samples], list(range(len(images)))
    return _render_page(job, job.classes, images=images, imageIds=image_ids, queue=queue, queries=[], galleries=None)


def render_review_page(job: AnnotationJob, queries: PredictedImages | None, shown: PredictedImages, total: int) -> str:
    """Render a page for annotating `queries`, with galleries from `shown`, a random sample of `total` images."""
    by_label = shown.group_by_label()
    ranked_labels = sorted(by_label, key=lambda label: -len(by_label[label]))
    quota = _get_class_quota(len(by_label), _IMAGES_PER_CLASS)
    classes = {label: sample_evenly(by_label[label], quota) for label in ranked_labels[:_MAX_CLASS_IMAGES]}
    least_confident, groups = shown.rank_by_confidence()[:_LOW_CONFIDENCE_COUNT].tolist(), shown.cluster_novel()
    grouped = [group[:_IMAGES_PER_CLUSTER].tolist() for group in groups]

    # Each distinct image occurs once in the data, so that it cannot get two labels.
    entry_index = {sample.fingerprint: i for i, sample in enumerate(job.samples)}
    gallery_rows = sorted({row for rows in (least_confident, *classes.values(), *grouped) for row in rows})
    extra_rows = [row for row in gallery_rows if shown.samples[row].fingerprint not in entry_index]
    entry_index |= {shown.samples[row].fingerprint: i for i, row in enumerate(extra_rows, len(entry_index))}
    queue = list(range(len(job.samples)))
    images = _make_predicted_entries(queries, queue, PREVIEW_SIZE) if queries else []
    images += _make_predicted_entries(shown, extra_rows, THUMBNAIL_SIZE)

    def make_gallery(name: str, size: int, rows: Sequence[int]) -> dict[str, Any]:
        return {"name": name, "size": size, "images": [entry_index[shown.samples[row].fingerprint] for row in rows]}

    galleries = {
        "seen": len(shown.samples),
        "total": total,
        "classes": [make_gallery(label, len(by_label[label]), classes.get(label, [])) for label in ranked_labels],
        "unsure": make_gallery("", len(least_confident), least_confident),
        "unfamiliar": int(shown.is_novel.sum()),
        "groups": [make_gallery(f"Group {i + 1}", len(groups[i]), rows) for i, rows in enumerate(grouped)],
    }
    columns = {"imageIds": list(map(format_image_id, entry_index)), "queries": format_queries(job.samples)}
    return _render_page(job, [*ranked_labels, *job.classes], images=images, queue=queue, galleries=galleries, **columns)


def _get_class_quota(class_count: int, max_count: int) -> int:
    """Return the number of images to show for each of `class_count` classes: at least 1 and at most `max_count`."""
    return max(1, min(max_count, _MAX_CLASS_IMAGES // class_count))


def _make_entries(samples: Sequence[Sample], threads: int, size: int) -> list[dict[str, Any]]:
    """Return each sample's page entry. Its `id` includes the content hash, so a changed file loses its saved label."""
    return [
        {"id": compute_digest(encode_utf8(sample.path), sample.fingerprint).hex(), "path": sample.path, "url": url}
        for sample, url in zip(samples, encode_thumbnails(samples, threads, size), strict=True)
    ]


def _make_predicted_entries(images: PredictedImages, rows: Sequence[int], size: int) -> list[dict[str, Any]]:
    """Return the page entries of `rows`, with their predictions."""
    entries = _make_entries([images.samples[row] for row in rows], images.threads, size)
    for entry, row in zip(entries, rows, strict=True):
        confidence = round(float(images.predictions.confidence[row]), 3)
        entry |= {"answer": images.labels[row], "confidence": confidence, "likeliest": images.top_classes[row]}
    return entries


def _render_page(job: AnnotationJob, class_priority: Sequence[str], **data: Any) -> str:
    """Render the page. If there are too many classes, only the first in `class_priority` get example images."""
    classes_with_examples = [name for name in dict.fromkeys(class_priority) if job.examples.get(name)]
    notes, quota = list(job.notes), _get_class_quota(len(job.classes), _EXAMPLE_COUNT)
    if len(classes_with_examples) > _MAX_CLASS_IMAGES:
        notes.append(f"Only {_MAX_CLASS_IMAGES:,} of the classes have example images, to limit the page size.")
    # Sample evenly from the more typical half, because the most typical few tend to be near-duplicates.
    selected = [
        (name, sample)
        for name in classes_with_examples[:_MAX_CLASS_IMAGES]
        for sample in sample_evenly(job.examples[name][: max(quota, len(job.examples[name]) // 2)], quota)
    ]
    examples: dict[str, list[str]] = {name: [] for name in job.classes}
    urls = encode_thumbnails([sample for _, sample in selected], job.threads)
    for (name, _), url in zip(selected, urls, strict=True):
        examples[name].append(url)
    data |= {
        "classes": [{"name": name, "examples": urls} for name, urls in examples.items()],
        "noClass": job.unknown_label,
        "storageKey": f"fdd-review-{compute_digest(encode_utf8(job.storage_id)).hex()}",
        "fileName": job.file_name,
        "command": job.command,
        "formulaStarts": FORMULA_PREFIXES,
    }
    return render_template("review.html", "review.js", title=job.title, notes=notes, data=data)
