"""Concatenation of several target datasets."""

from collections.abc import Sequence

from fdd_cli.data.classes import Classes
from fdd_cli.data.dataset import Dataset, Sample


def concatenate_datasets(domains: Sequence[Dataset], classes: Classes) -> Dataset:
    """Concatenate scanned `domains`. Each may spell its labels differently, so they are mapped to `classes` first."""
    if len(domains) == 1:
        return domains[0]

    def relabel(domain: Dataset, samples: list[Sample]) -> list[Sample]:
        pairs = zip(samples, classes.match(domain, samples).indices.tolist(), strict=True)
        return [sample._replace(label=classes.names[index]) if index >= 0 else sample for sample, index in pairs]

    combined = Dataset(" + ".join(d.reference for d in domains), [s for d in domains for s in relabel(d, d.samples)])
    if any(domain.test is not None for domain in domains):
        combined.test = [sample for domain in domains for sample in relabel(domain, domain.eval_samples)]
    return combined
