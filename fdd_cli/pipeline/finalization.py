"""The last steps of the pipeline: apply the annotations, calibrate, save and evaluate."""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from fdd_cli.annotation.active_learner import ActiveLearner, append_added_classes
from fdd_cli.config.components import SOURCE_ONLY
from fdd_cli.config.presets import format_train_command, get_overrides
from fdd_cli.data.annotations.annotation_set import AnnotationSet
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.candidates import ADAPTED, CandidateModels
from fdd_cli.models.classifier import Classifier
from fdd_cli.pipeline.data_loader import DataLoader, FitResult
from fdd_cli.pipeline.evaluator import Evaluator, find_oracle_step
from fdd_cli.runs.data_files import serialize_features, write_annotation_set, write_feature_sample
from fdd_cli.runs.directory import FORMAT_VERSION, RunDirectory
from fdd_cli.runs.model_files import save_models
from fdd_cli.runs.tensor_files import write_tensors
from fdd_cli.schemas.annotations import LabelSummary
from fdd_cli.schemas.runs import REWEIGHTED_PREFIX, CandidateScores, SourceSummary, TrainReport
from fdd_cli.uncertainty.calibration import calibrate_with_annotations, fit_calibrator
from fdd_cli.uncertainty.error_estimation import ErrorEstimator


def finalize_run(
    loader: DataLoader, run: RunDirectory, data: AdaptationData, result: FitResult, evaluator: Evaluator
) -> TrainReport:
    """Save the final model of the label-free `result`, and return the report."""
    spec, context, label_summary = loader.spec, loader.device_context, None
    if loader.annotations.labelled:
        annotations, annotated = loader.load_annotations(result)
        write_annotation_set(run, annotations)
        write_tensors(run.annotated_features_file, serialize_features(annotated))
        label_summary = _summarize_labels(annotations, len(loader.target.eval_samples) - len(evaluator.samples), result)
        result = _apply_annotations(loader, result, annotations, annotated)
    elif spec.uncertainty.calibrate or spec.uncertainty.open_set:
        model, head = result.models.selected, result.models.selected.head.without_calibrator()
        head.calibrator = fit_calibrator(result.models, result.sample, context, spec.uncertainty.open_set)
        result = replace(
            result, models=CandidateModels(Classifier(model.backbone, head, model.classes), result.models.others)
        )

    model, sample = result.models.selected, result.sample
    write_feature_sample(run, sample)
    save_models(run.candidates_file, result.models.others, spec.output.save_backbone)
    save_models(run.model_file, [model], spec.output.save_backbone)

    predicted = evaluator.predict_target(model).labels
    counts = np.bincount(predicted[predicted >= 0], minlength=len(model.classes))
    unannotated = sample.target.subset(loader.annotations.get_unannotated_mask(sample.target.fingerprints))
    source_count = len(data.source) + len(data.validation)
    report = TrainReport(
        format_version=FORMAT_VERSION,
        run=str(run.path),
        command=format_train_command(get_overrides(spec)),
        preset=spec.output.preset,
        method=spec.loss.method_label,
        additions=spec.additions,
        backbone=spec.model.backbone,
        steps=result.records[-1]["step"],
        machine=str(context),
        source=SourceSummary(count=source_count, held_out=len(data.validation), accuracy=evaluator.score_source(model)),
        target=evaluator.summarize_target(predicted, model.classes, spec.data.target, len(data.target)),
        class_mix=dict(zip(model.classes, (counts / max(int(counts.sum()), 1)).tolist(), strict=True)),
        source_only=result.scores.get(SOURCE_ONLY, CandidateScores()),
        adapted=result.scores.get(ADAPTED, CandidateScores()),
        candidates=result.scores,
        selection=result.selection,
        labels=label_summary,
        verdict=ErrorEstimator(result.models, sample, unannotated, context).estimate_error() if unannotated else None,
        oracle=None if label_summary else find_oracle_step(result.records),
        skipped=loader.skipped,
        skipped_count=len(loader.skipped),
        seconds=0,
    )
    return loader.complete_report(report, result, evaluator, predicted)


def _apply_annotations(
    loader: DataLoader, result: FitResult, annotations: AnnotationSet, annotated: FeatureSet
) -> FitResult:
    """Return `result` with a corrected and calibrated model, and with any added classes in its sample."""
    spec, context, classes, backbone = (
        loader.spec,
        loader.device_context,
        annotations.classes.names,
        result.models.selected.backbone,
    )
    labels, is_representative = torch.from_numpy(annotations.indices), torch.from_numpy(annotations.representative_mask)
    annotated, selection = replace(annotated, labels=labels), result.selection
    learner = ActiveLearner(result.models.selected, result.sample, spec.annotation, context)
    head, out_of_fold = learner.fit_label_correction(annotated, is_representative, len(classes))
    sample = append_added_classes(result.sample, annotated, len(classes), backbone)
    others = [Classifier(model.backbone, model.head, classes) for model in result.models.others]
    uncorrected = CandidateModels(Classifier(backbone, result.models.selected.head, classes), others)
    head.calibrator = fit_calibrator(uncorrected, sample, context, spec.uncertainty.open_set)
    calibrate_with_annotations(head.calibrator, annotated.read(backbone.name), labels, is_representative, out_of_fold)
    if is_representative.any():
        update = {"shares": head.weights, "kept": head.top_member, "reason": REWEIGHTED_PREFIX + selection.reason}
        selection = selection.model_copy(update=update)
    return replace(
        result, models=CandidateModels(Classifier(backbone, head, classes), others), sample=sample, selection=selection
    )


def _summarize_labels(annotations: AnnotationSet, excluded_count: int, result: FitResult) -> LabelSummary:
    return LabelSummary(
        count=len(annotations.labelled),
        from_folders=sum(entry.from_folders for entry in annotations.labelled),
        user_selected=int((~annotations.representative_mask).sum()),
        per_class=dict(Counter(str(entry.label) for entry in annotations.labelled).most_common()),
        added_classes=annotations.added_classes,
        left_out=excluded_count,
        shares_before=result.selection.shares,
    )
