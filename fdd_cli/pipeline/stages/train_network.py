"""The stages that train a network: a head on frozen features, or a head together with its backbone."""

import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor, nn

from fdd_cli.adaptation.pseudo_labels import PseudoLabeler, Teacher, build_source_sampler
from fdd_cli.config.run_spec import RunSpec
from fdd_cli.data.transforms.augmentations import AUGMENTATIONS
from fdd_cli.features.feature_set import AdaptationData
from fdd_cli.features.inference import compute_features, compute_logits
from fdd_cli.losses import build_losses
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble, EnsembleMember
from fdd_cli.models.heads import Head
from fdd_cli.pipeline.selection import select_model
from fdd_cli.pipeline.state import FitContext, FitState, Stage
from fdd_cli.runs.checkpoint_manager import TrainingDiverged
from fdd_cli.runs.model_files import save_models
from fdd_cli.runtime import distributed
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.training.optimizers import build_sgd
from fdd_cli.training.step import TrainingStep
from fdd_cli.training.trainer import OptimizerFactory, Trainer


def build_trainer(
    spec: RunSpec,
    model: Classifier,
    data: AdaptationData,
    context: DeviceContext,
    teacher: Teacher | None = None,
    build_optimizer: OptimizerFactory = build_sgd,
) -> Trainer:
    """Return the trainer of `model`, which has one member, with the samplers and the losses that `spec` enables."""
    source, labels = data.source.get_inputs(model.backbone), data.source.required_labels.numpy()
    samplers = [build_source_sampler(source, labels)]
    if spec.loss.adapts:
        labeler = PseudoLabeler(spec.pseudo_labels, model, data.target.get_inputs(model.backbone), context, teacher)
        samplers = labeler.build_samplers(source, labels, data.source_prior, bool(spec.loss.self_training))
    samplers = [replace(sampler, augmentation=AUGMENTATIONS.get(spec.model.augment)) for sampler in samplers]
    context.set_seed(spec.trainer.seed, 1)
    head, losses = model.head.members[model.head.top_member].head, build_losses(spec.loss, len(model.classes))
    assert isinstance(head, Head)
    step = TrainingStep(None if spec.model.frozen else model.backbone, head, samplers, losses)
    return Trainer(spec.trainer, step, build_optimizer, context)


@dataclass(frozen=True)
class TrainNetwork(Stage):
    """Trains the candidate `name`, starting from the last trained network if there is one."""

    name: str
    build_optimizer: OptimizerFactory = build_sgd

    def fit(self, context: FitContext, state: FitState) -> FitState:
        return self._train(context, state, state.candidates[state.networks[-1]] if state.networks else None)

    def _train(self, context: FitContext, state: FitState, initial: Classifier | None) -> FitState:
        spec, name, device_context, checkpoints = self.spec, self.name, context.device_context, context.checkpoints
        backbone = initial.backbone if initial else context.backbone
        device_context.set_seed(spec.trainer.seed, 0)
        if initial:
            head = copy.deepcopy(initial.head.members[initial.head.top_member].head)
        else:
            head = Head(spec.model, backbone.widths, len(context.classes))
        trainable = nn.ModuleDict({"head": head})
        if not spec.model.frozen:
            backbone = trainable["backbone"] = backbone.copy_for_training(name)
        member = EnsembleMember(head, copy.deepcopy(state.alignment))
        model = Classifier(backbone, Ensemble({name: member}, {name: 1.0}), context.classes)
        data = replace(context.data, target=context.data.target.subset(state.inliers))
        teacher = state.teacher and _build_teacher(
            state.build_ensemble(state.teacher[0]), state.teacher[1], data, device_context
        )
        build = partial(build_trainer, spec, model, data, device_context, teacher, self.build_optimizer)
        try:
            checkpoints.train(name, trainable, build, partial(context.evaluator.score_model, model))
        except TrainingDiverged:
            if distributed.get_rank() == 0:
                save_models(checkpoints.run.model_file, [model], spec.output.save_backbone, diverged=True)
            raise
        state = state.add_candidate(context, name, backbone, member).add_proposal(name, {name: 1.0})
        state = replace(state, networks=(*state.networks, name))
        return state if spec.loss.adapts else replace(state, baseline=name, reference=backbone)


class FineTuneSelected(TrainNetwork):
    """Fine-tunes the model that would be selected so far, which also serves as the teacher."""

    def fit(self, context: FitContext, state: FitState) -> FitState:
        selection = select_model(context, state, self.spec.selection)
        # Members on the pretrained backbone cannot join an ensemble on the fine-tuned one.
        state = replace(state, teacher=(selection.shares, self.spec.pseudo_labels.anchoring), shared_weights={})
        return self._train(context, state, state.candidates[selection.kept])


def _build_teacher(model: Classifier, weight: float, data: AdaptationData, context: DeviceContext) -> Teacher:
    def mix_probabilities(indices: np.ndarray, probabilities: Tensor) -> Tensor:
        features = compute_features(model.backbone, data.target.get_inputs(model.backbone).subset(indices), context)
        return probabilities.lerp(compute_logits(model.head, features, context).softmax(1), weight)

    return mix_probabilities
