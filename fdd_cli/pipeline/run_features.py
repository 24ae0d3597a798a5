"""The features that a run has stored, and those of other images under its backbones."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.split import deduplicate, sort_by_content, stack_fingerprints
from fdd_cli.features.feature_set import SAMPLE_SIZE, AdaptationData, FeatureSet
from fdd_cli.features.inference import compute_features, compute_logits
from fdd_cli.models.backbones.backbone import PRETRAINED
from fdd_cli.pipeline.evaluator import hash_labelled_samples
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.runs.data_files import parse_features, read_feature_sample, read_manifest
from fdd_cli.runs.tensor_files import read_tensors
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info


def sample_distinct(samples: Sequence[Sample]) -> list[Sample]:
    """Return a bounded random sample of the distinct images: a prefix in the order of their content hashes."""
    return deduplicate(samples)[:SAMPLE_SIZE]


class RunFeatures:
    def __init__(self, run: StoredRun, data: PathLike | None = None) -> None:
        """`data` replaces the run's target."""
        self.run, self.data = run, data

    @cached_property
    def target(self) -> Dataset:
        return self.run.exclude_annotated(self.run.open_target(self.data))

    @cached_property
    def target_sample(self) -> list[Sample]:
        return sample_distinct(self.target.eval_samples)

    @cached_property
    def has_target(self) -> bool:
        """Whether the target is on this machine. If it is not, the run's sample of it is used."""
        references = self.run.spec.data.target
        is_available = bool(self.data) or all(map(self.run.is_available, references))
        if not is_available and self.run.directory.features_file.is_file():
            log_info(f"{', '.join(references)} is not here, so the run's stored sample of it is used.")
        return is_available

    @cached_property
    def target_features(self) -> FeatureSet:
        if self.has_target:
            return self.encode(self.target_sample, "the target")
        return self.sample.target.subset(self.run.annotations.get_unannotated_mask(self.sample.target.fingerprints))

    @cached_property
    def annotated(self) -> FeatureSet | None:
        """The features of the images that the run and its ancestors have labels for."""
        run = self.run.directory
        return (
            parse_features(read_tensors(run, run.annotated_features_file)[0]) if self.run.annotations.labelled else None
        )

    def require_same_target(self) -> None:
        """Raise InputError unless the target is available, with the images and the labels that the run evaluated."""
        if not self.has_target:
            raise InputError(f"The target, {', '.join(self.run.spec.data.target)}, is not on this machine.")
        run, target = self.run.directory, self.target
        has_same_images = np.array_equal(
            read_manifest(run)["target"], stack_fingerprints(sort_by_content(target.samples))
        )
        digest = hash_labelled_samples(target.eval_samples, self.run.match_labels(target).indices)
        if not has_same_images or run.read_report().target.digest not in (None, digest):
            raise InputError(
                f"The images or labels of {target.reference} have changed since training, so only the stored figures "
                "are shown. `fdd eval` and `fdd bound` measure it as it is now."
            )

    def get_training_mask(self, samples: Sequence[Sample]) -> np.ndarray:
        """Mark the `samples` that are in the training split of the run's source."""
        manifest = read_manifest(self.run.directory)
        keys = {row.tobytes() for row in manifest["source"][~manifest["held_out"]]}
        return np.array([sample.fingerprint in keys for sample in samples])

    @cached_property
    def sample(self) -> AdaptationData:
        """The run's feature sample. If its file is missing, it is recomputed from the images."""
        run, config, file = self.run, self.run.spec.data, self.run.directory.features_file
        if file.is_file():
            return read_feature_sample(run.directory)
        prefix = f"{run.directory.path} holds no sample of its source's features ({file.name}), and"
        if absent := [reference for reference in config.source if not run.is_available(reference)]:
            raise InputError(f"{prefix} {', '.join(absent)} is not here. Put it back, or train again.")
        by_key = {
            s.fingerprint: s
            for reference in config.source
            for s in sort_by_content(run.open_dataset(reference).samples)
        }

        def encode_source(images: FeatureSet) -> FeatureSet:
            if missing := images.indices.keys() - by_key.keys():
                cause = f"{len(missing):,} images are no longer in {', '.join(config.source)}"
                raise InputError(f"{prefix} {cause}. Put them back, or train again.")
            return replace(
                self.encode([by_key[row.tobytes()] for row in images.fingerprints], "the source"), labels=images.labels
            )

        manifest, has_target = read_manifest(run.directory), all(map(run.is_available, config.target))
        source = FeatureSet({}, manifest["source"], torch.from_numpy(manifest["labels"]))
        target = self.encode(sample_distinct(run.open_target().samples) if has_target else [], "the target")
        sample = AdaptationData.from_split(source, manifest["held_out"], target, len(run.classes.names)).draw_sample()
        return replace(sample, source=encode_source(sample.source), validation=encode_source(sample.validation))

    def load_features(self, samples: Sequence[Sample], description: str, backbones: Collection[str]) -> FeatureSet:
        """Return the features of target `samples`. Only those outside the run's own sample are encoded."""
        stored = self.sample.target
        encoded = self.encode([s for s in samples if s.fingerprint not in stored.indices], description, backbones)
        return encoded.concatenate(stored).select_fingerprints(sample.fingerprint for sample in samples)

    def encode(self, samples: Sequence[Sample], description: str, backbones: Collection[str] = ()) -> FeatureSet:
        """Return the features of `samples` under the named `backbones`, or by default under all."""
        run, features = self.run, {}
        for name in backbones or run.models:
            inputs = run.load_inputs(samples, f"Encoding {description}", run.models[name])
            features[name] = compute_features(run.models[name].backbone, inputs, run.device_context)
        return FeatureSet.from_features(features, stack_fingerprints(samples))

    @property
    def reference_name(self) -> str:
        """A description of the unadapted backbone, for reports."""
        config = self.run.spec.model
        if self.run.models.reference.name != PRETRAINED:
            return "the source-only model's backbone"
        return f"the frozen {config.backbone}" if config.frozen else f"{config.backbone} before training"

    def get_reference_features(self, images: FeatureSet) -> Tensor:
        return images.read_standardized(self.run.models.reference)

    def predict_classes(self, images: FeatureSet, aligned: bool = True) -> Tensor:
        """Return the selected model's most probable classes (N,). Source images must not be `aligned`."""
        model = self.run.model
        return compute_logits(model.head, images.read(model.backbone.name), self.run.device_context, aligned).argmax(1)

    @torch.no_grad()
    def compute_embeddings(self, images: FeatureSet, aligned: bool = True) -> Tensor:
        """Return the bottleneck activations of the selected model's top member."""
        model, device = self.run.model, self.run.device_context.device
        member = model.head.members[model.head.top_member].to(device)
        return member.embed(images.read(model.backbone.name).to(device), aligned).cpu()
