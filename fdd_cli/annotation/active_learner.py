"""Active learning on a run's model: selecting images to label, and fitting the model that their labels give."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.annotation.acquisition import select_by_variance_reduction
from fdd_cli.annotation.embedding import MAX_KERNEL_SIZE, fit_embedding
from fdd_cli.annotation.gaussian_process import GaussianProcessCorrector, LabelledRows
from fdd_cli.annotation.local_fitting import fit_local_correction
from fdd_cli.config.components import AnnotationConfig
from fdd_cli.data.classes import UNKNOWN, UNLABELLED
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.features.inference import compute_logits
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.models.heads import standardize
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE
from fdd_cli.numerics.statistics import compute_class_means
from fdd_cli.runtime.device import DeviceContext


@dataclass(frozen=True)
class ActiveLearner:
    """A model, with its run's feature sample."""

    model: Classifier
    sample: AdaptationData
    config: AnnotationConfig
    device_context: DeviceContext

    def _fit_source_lda(self) -> SharedCovarianceLDA:
        source, prior = self.sample.source, self.sample.source_prior
        return SharedCovarianceLDA(
            source.read_standardized(self.model.backbone), source.required_labels, prior, self.config.lda
        )

    def _predict(self, images: FeatureSet) -> Tensor:
        """Return uncalibrated probabilities (N, K + 1), whose last column is the unknown class."""
        features = images.read(self.model.backbone.name)
        known = compute_logits(self.model.head.without_calibrator(), features, self.device_context).exp()
        return torch.cat([known, (1 - known.sum(1, keepdim=True)).clamp(min=0)], 1)

    @torch.no_grad()
    def select_queries(self, pool: FeatureSet, annotated: FeatureSet | None, count: int, seed: int) -> list[int]:
        """Return `count` indices into `pool`, whose images are distinct, unlabelled and in random order."""
        images = pool if annotated is None else pool.concatenate(annotated.subset(slice(MAX_KERNEL_SIZE)))
        features, source = images.read_standardized(self.model.backbone), self._fit_source_lda()
        embedding = fit_embedding(features, self._predict(images), source, self.config, self.device_context)
        return select_by_variance_reduction(embedding.smoothed, len(pool), count, seed, self.config)

    @torch.no_grad()
    def fit_label_correction(
        self, annotated: FeatureSet, is_representative: Tensor, class_count: int
    ) -> tuple[Ensemble, Tensor]:
        """Return the corrected head, and the cross-validated probabilities of the representative images.

        The model must be label-free, and `annotated` sorted by fingerprint. `class_count` includes added classes.
        `is_representative` has shape (len(annotated),), and marks none of the images or at least two.
        """
        head, backbone, unlabelled = (
            self.model.head,
            self.model.backbone,
            self.sample.target.subset(slice(MAX_GRAPH_SIZE)),
        )
        pool = annotated.concatenate(
            replace(unlabelled, labels=torch.full((len(unlabelled),), UNLABELLED))
        ).deduplicate()
        pool = pool.subset(np.lexsort(pool.fingerprints.T[::-1]))
        # The unknown class is the output after the last class.
        outputs = annotated.required_labels.where(annotated.required_labels != UNKNOWN, class_count)
        labelled = LabelledRows((pool.required_labels != UNLABELLED).nonzero()[:, 0], outputs)
        representative, user = labelled.select(is_representative), labelled.select(~is_representative)

        raw, features, source = pool.read(backbone.name), pool.read_standardized(backbone), self._fit_source_lda()
        by_member = torch.stack([compute_logits(m, raw, self.device_context).softmax(1) for m in head.members.values()])
        weights = torch.tensor([head.weights.get(name, 0.0) for name in head.members])
        probabilities = torch.tensordot(weights, by_member, 1)
        embedding = fit_embedding(features, probabilities, source, self.config, self.device_context)
        # The representative labels cannot weight a class that neither they nor the candidates contain.
        is_new_class = (user.labels >= len(source.means)) & ~torch.isin(user.labels, representative.labels)
        corrected, out_of_fold = Ensemble(head.members, head.weights), torch.empty(0, class_count)
        if is_representative.any():
            output_count = class_count + bool((representative.labels == class_count).any())
            corrector = GaussianProcessCorrector(
                features, by_member, weights, embedding, source, backbone.widths, class_count, output_count, self.config
            )
            weights, corrected.correction = corrector.fit(representative, user.select(~is_new_class))
            ranked = sorted(zip(head.members, weights.tolist(), strict=True), key=lambda pair: -pair[1])
            corrected.weights = {name: weight for name, weight in ranked if weight}
            out_of_fold = corrector.predict_out_of_fold(representative)
            probabilities = corrected.correction(features, corrector.combine(weights))
        if not is_representative.all():
            corrected.local_correction = fit_local_correction(
                embedding, probabilities, *user, is_new_class, backbone.widths, class_count
            )
        return corrected, out_of_fold

    @torch.no_grad()
    def transfer_features(self, annotated: FeatureSet, child: "ActiveLearner", min_shift_score: float) -> FeatureSet:
        """Translate `annotated` from this run's target to that of `child`, whose model must be label-free."""
        old, new = (learner.sample.target.read_standardized(learner.model.backbone) for learner in (self, child))
        features, old_classes = (
            annotated.read_standardized(self.model.backbone),
            self._predict(self.sample.target).argmax(1),
        )
        groups = old_classes.unique(return_inverse=True)[1]
        lda = SharedCovarianceLDA(old, groups, groups.bincount() / len(groups), self.config.lda)
        # Label shift also moves the mean, so the features are translated only under covariate shift.
        if lda.compute_shift_score(new) >= min_shift_score:
            new_classes = child._predict(child.sample.target).argmax(1)
            size = int(max(old_classes.max(), new_classes.max())) + 1
            weights = old_classes.bincount(minlength=size).minimum(new_classes.bincount(minlength=size)).float()
            shifts = compute_class_means(new, new_classes, size) - compute_class_means(old, old_classes, size)
            features = features + F.normalize(weights, p=1, dim=0) @ shifts
        return FeatureSet.from_features({child.model.backbone.name: features}, annotated.fingerprints)


def append_added_classes(
    sample: AdaptationData, annotated: FeatureSet, class_count: int, backbone: Backbone
) -> AdaptationData:
    """Add the annotated images of added classes to the source, translated by the difference of the domains' means."""
    added = annotated.subset((annotated.required_labels >= len(sample.source_prior)).numpy())
    if not added:
        return sample

    def translate(name: str) -> Tensor:
        images, source, target = (
            standardize(s.read(name), backbone.widths) for s in (added, sample.source, sample.target)
        )
        return images + source.mean(0) - target.mean(0)

    added = FeatureSet.from_features(
        {name: translate(name) for name in added.features}, added.fingerprints, added.labels
    )
    prior = F.pad(sample.source_prior, (0, class_count - len(sample.source_prior)))
    return replace(sample, source=sample.source.concatenate(added), source_prior=prior)


def drop_added_classes(sample: AdaptationData, class_count: int) -> AdaptationData:
    source = sample.source.subset((sample.source.required_labels < class_count).numpy())
    return replace(sample, source=source, source_prior=sample.source_prior[:class_count])
