"""`fdd predict`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fdd_cli.data.annotations.file_format import open_output
from fdd_cli.data.catalog import registry
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.images.formats import is_image_file
from fdd_cli.data.sorting import ImageSorter
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.schemas.predictions import COLUMNS, Prediction
from fdd_cli.schemas.runs import PredictReport
from fdd_cli.utils.errors import InputError, translate_resource_errors
from fdd_cli.utils.files import to_csv


@translate_resource_errors()
def predict(
    run: PathLike,
    domain: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    overwrite: bool = False,
    sort_into: PathLike | None = None,
    link: bool = False,
    **settings: Any,
) -> PredictReport:
    """Predict each image's label, confidence and novelty. `domain` is a domain, an image, or several."""
    references = [os.fspath(item) for item in ([domain] if isinstance(domain, str | os.PathLike) else domain)]
    if not references:
        raise InputError("Give at least one domain or image.")
    if link and sort_into is None:
        raise InputError("--link says how to sort images. Also give --sort-into.")
    stored, output = StoredRun(run, settings), None if out is None else open_output(out, overwrite)
    domains = _open_inputs(stored, references)
    names = [*stored.classes.names, stored.classes.unknown_label]
    sorter = None if sort_into is None else ImageSorter(sort_into, names, _describe_domains(stored, domains), link)

    samples, rows = [sample for item in domains for sample in item.eval_samples], list[Prediction]()
    for item in domains:
        predictions, paths = stored.predict(item), [sample.path for sample in item.eval_samples]
        rows += map(
            Prediction.from_floats,
            paths,
            stored.get_class_names(predictions.labels),
            predictions.confidence,
            predictions.novelty,
        )
    labels = [row.label for row in rows]
    file = str(output.write(to_csv(COLUMNS, rows))) if output else None
    if sorter:
        sorter.sort(samples, labels)
    return PredictReport(
        run=str(run),
        data=" + ".join(item.reference for item in domains),
        out=file,
        sorted_into=str(sorter.root) if sorter else None,
        count=len(rows),
        per_class_count=dict(Counter(labels).most_common()),
        skipped=stored.skipped,
        rows=rows,
    )


def _describe_domains(stored: StoredRun, inputs: Sequence[Dataset]) -> dict[Path, dict[str, str]]:
    """Return the role of each domain that sorting must not write into, by data root and reference."""
    roles: dict[Path, dict[str, str]] = {}
    for depth, ancestor in reversed(list(enumerate(stored.directory.read_lineage()))):
        spec = ancestor.spec
        owner = "an ancestor run's" if depth else "the run's"
        by_reference = dict.fromkeys(spec.data.target, f"{owner} target") | dict.fromkeys(
            spec.data.source, f"{owner} source"
        )
        for data_root in (spec.data.data_root, stored.spec.data.data_root):
            roles.setdefault(registry.get_data_root(data_root), {}).update(by_reference)
    roles[registry.get_data_root(stored.spec.data.data_root)] |= {domain.reference: "being read" for domain in inputs}
    return roles


def _open_inputs(stored: StoredRun, references: list[str]) -> list[Dataset]:
    """Open each reference. Single images form one dataset, which comes first."""
    paths = {item: os.path.abspath(os.path.expanduser(item)) for item in references}
    files = {item: path for item, path in paths.items() if is_image_file(path) and not os.path.isdir(path)}
    samples = [Sample(files[item], None) for item in references if item in files]
    name = samples[0].path if len(samples) == 1 else f"{len(samples):,} images"
    batch = [stored.scan_dataset(Dataset(name, samples))] if samples else []
    return batch + [stored.open_dataset(item) for item in references if item not in files]
