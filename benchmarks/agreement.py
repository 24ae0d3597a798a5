"""Compare fdd's accuracy with the reference implementation's. `python -m benchmarks.agreement predict|train`."""

import csv

import numpy as np
import torch

import fdd_cli
from benchmarks import workloads
from benchmarks.conditions import list_images
from benchmarks.reference_loop import ReferenceLoop, extract_reference_features, predict_reference
from benchmarks.subcommands import run_subcommand
from fdd_cli.config.presets import resolve_settings
from fdd_cli.features.extraction import extract_features
from fdd_cli.reporting.sweep_results import Average
from fdd_cli.runtime.device import DeviceContext, select_device

SEEDS, STEPS = range(5), 1500


def compare_predictions(temp_directory):
    """Compare the features and predictions of a default A→W run with pretrained weights, on all of webcam."""
    print("| backbone | min feature cosine | same label | reference accuracy | fdd accuracy |\n|---|--:|--:|--:|--:|")
    paths, true_labels = zip(*list_images("webcam", temp_directory), strict=True)
    for backbone in ("resnet50.tv_in1k", "vit_small_patch14_dinov2.lvd142m"):
        spec, run = resolve_settings({"backbone": backbone}, "frozen"), temp_directory / backbone
        fdd_cli.train(source="amazon", target="webcam", preset="frozen", backbone=backbone, out=run)
        fdd_cli.predict(run, "webcam", run / "tuned.csv")
        with (run / "tuned.csv").open(newline="") as file:
            label_by_path = {row["path"]: row["label"] for row in csv.DictReader(file)}
        model, device, fdd_labels = (
            fdd_cli.load(run),
            select_device("auto"),
            np.array([label_by_path[path] for path in paths]),
        )
        features = extract_features(
            workloads.scan_paths(paths), model.backbone, DeviceContext.from_config(spec.runtime, spec.model), ""
        ).read()
        expected_features = extract_reference_features(model.backbone, paths, device)
        cosine = torch.cosine_similarity(torch.from_numpy(features), expected_features).min()
        reference_labels = np.array(model.classes)[model.head(expected_features).argmax(1)]
        accuracies = " | ".join(
            f"{100 * np.mean(labels == true_labels):.1f}" for labels in (reference_labels, fdd_labels)
        )
        print(
            f"| {backbone} | {cosine:.4f} | {np.sum(reference_labels == fdd_labels)}/{len(paths)} | {accuracies} |",
            flush=True,
        )


def compare_training(temp_directory):
    """Compare accuracy after the first STEPS steps of `paper-digits` on U→M, with 4,000 images per domain."""
    settings = {"preset": "paper-digits", "steps": STEPS, "holdout": 0}
    spec, device = resolve_settings(settings | {"source": "usps", "target": "mnist"}, ""), select_device("auto")
    settings |= {"source": temp_directory / "images/usps", "target": temp_directory / "images/mnist"}
    (paths, true_labels), accuracies = (
        zip(*list_images("mnist", temp_directory), strict=True),
        {"reference": [], "fdd": []},
    )
    for seed in SEEDS:
        torch.manual_seed(seed)
        model, *data = workloads.build_untrained_task(spec, temp_directory)
        loop = ReferenceLoop(spec, model, *data, device)
        for _ in range(STEPS):
            loop.step()
        labels, _ = predict_reference(model.eval(), paths, device)
        accuracies["reference"].append(np.mean(np.array(labels) == true_labels))
        accuracies["fdd"].append(fdd_cli.train(**settings, seed=seed, out=temp_directory / str(seed)).target.accuracy)
    print("| loop | accuracy | each seed |\n|---|--:|---|")
    for implementation, values in accuracies.items():
        by_seed = ", ".join(f"{100 * value:.1f}" for value in values)
        print(f"| {implementation} | {Average.from_values(values)} | {by_seed} |")


if __name__ == "__main__":
    run_subcommand(__doc__, predict=compare_predictions, train=compare_training)
