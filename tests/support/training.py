"""Build a trainer on random pixels."""

import numpy as np
import torch

from fdd_cli.config.presets import resolve_settings
from fdd_cli.data.cache import ArrayView
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble, EnsembleMember
from fdd_cli.models.heads import Head
from fdd_cli.pipeline.stages.train_network import build_trainer
from fdd_cli.runtime.device import DeviceContext


def make_trainer(**settings):
    spec = resolve_settings({"steps": 30, "batch_size": 8, "width": 16, "device": "cpu"} | settings, "digits")
    backbone, context = build_backbone(spec.model), DeviceContext.from_config(spec.runtime, spec.model)
    shape = 2, 40, backbone.resize_size, backbone.resize_size, backbone.channels
    source, target = map(ArrayView.from_array, np.random.default_rng(0).integers(0, 255, shape, np.uint8))
    torch.manual_seed(0)
    head = Head(spec.model, backbone.widths, 3)
    model = Classifier(backbone, Ensemble({"m": EnsembleMember(head)}, {"m": 1}), list("abc"))
    fingerprints = np.zeros((40, 16), np.uint8)
    source, target = (
        FeatureSet({}, fingerprints, torch.arange(40) % 3, source),
        FeatureSet({}, fingerprints, None, target),
    )
    return build_trainer(spec, model, AdaptationData(source, source, target, torch.full((3,), 1 / 3)), context)
