"""The part of `fdd data check` that needs a backbone's features."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from fdd_cli.config.presets import resolve_settings
from fdd_cli.data import near_duplicates
from fdd_cli.data.dataset import Sample
from fdd_cli.data.split import deduplicate
from fdd_cli.evaluation.label_issues import find_label_issues
from fdd_cli.features.extraction import extract_features
from fdd_cli.models.backbones.backbone import with_absolute_paths
from fdd_cli.models.backbones.pretrained import load_pretrained_backbone, resolve_image_size
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.data import DeepCheck, SuspectedLabelError


def run_deep_check(domains: Sequence[list[Sample]], settings: Mapping[str, Any]) -> DeepCheck:
    """Find near-duplicates within and across the scanned `domains`, and each domain's label issues."""
    spec = resolve_settings(settings, "frozen")
    config = resolve_image_size(with_absolute_paths(spec.model))
    device_context, backbone = DeviceContext.from_config(spec.runtime, config), load_pretrained_backbone(config)
    samples = list(chain.from_iterable(domains))
    if not samples:
        return DeepCheck(near_copies=[], doubtful_labels=[])
    unique = deduplicate(samples)
    indices = {image.fingerprint: i for i, image in enumerate(unique)}
    features = extract_features(unique, backbone, device_context, "Encoding the images")
    groups = near_duplicates.find_near_duplicates(unique, features, device_context.threads).find_groups(len(unique))

    members: dict[int, dict[str, None]] = {
        top_member: {} for top_member in np.flatnonzero(np.bincount(groups) > 1).tolist()
    }
    for sample in samples:
        members.get(groups[indices[sample.fingerprint]], {})[sample.path] = None

    issues = []
    for domain in domains:
        labelled = sorted((s for s in domain if s.label is not None), key=lambda sample: sample.fingerprint)
        names, labels = np.unique([sample.label or "" for sample in labelled], return_inverse=True)
        rows = np.array([indices[sample.fingerprint] for sample in labelled], np.int64)
        copies = np.unique(groups[rows], return_inverse=True)[1]
        issues += [
            SuspectedLabelError(
                path=labelled[i].path, label=names[labels[i]], suggestion=names[other], chance=probability
            )
            for i, other, probability in find_label_issues(features.subset(rows), backbone.widths, labels, copies)
        ]
    return DeepCheck(near_copies=sorted(map(list, members.values())), doubtful_labels=issues)
