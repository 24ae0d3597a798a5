"""Measure the false positive rate and sensitivity of `fdd estimate-divergence`. `python -m benchmarks.shift`."""

import argparse
from pathlib import Path

import numpy as np
import torch

import fdd_cli
from benchmarks.conditions import corrupt_images, list_images
from fdd_cli.evaluation.two_sample import Comparison
from fdd_cli.utils.files import write_csv


def estimate_divergence(a, b, directory):
    """Estimate the divergence between the image lists `a` and `b`. Labels are omitted, so no classifier is fitted."""
    for name, rows in (("a", a), ("b", b)):
        write_csv(directory / f"{name}.csv", ["path"], (row[:1] for row in rows))
    return fdd_cli.estimate_divergence(directory / "a.csv", directory / "b.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--out", type=Path, default=Path("runs/harm"))
    options = parser.parse_args()
    directory, rng = options.out.absolute(), np.random.default_rng(0)
    webcam = list_images("webcam", directory)

    def split_randomly():
        shuffled = [webcam[i] for i in rng.permutation(len(webcam))]
        return shuffled[::2], shuffled[1::2]

    clean, other = split_randomly()
    for kind in ("blur0", "blur0.5", "blur1", "blur2", "blur4", "noise3", "noise10", "noise40"):
        report = estimate_divergence(clean, corrupt_images(other[:200], kind, directory), directory)
        print(f"{kind}: kl {report.estimate:.2f}, distance {report.distance:.4f}, p {report.p_value:.3f}", flush=True)
    for pair in fdd_cli.estimate_divergence("amazon", "dslr", "webcam").pairs:
        print(f"{pair.a}, {pair.b}: kl {pair.estimate:.2f}, distance {pair.distance:.4f}")
    for true_kl in (0.125, 0.5, 2.0):
        estimates = []
        for count in (100, 1000, 5000):
            draws = torch.from_numpy(rng.normal(size=(5, 2, count, 16))).float()
            estimates.append(
                np.mean(
                    [Comparison(a + (2 * true_kl / 16) ** 0.5, b).estimate_divergence("kl").value for a, b in draws]
                )
            )
        print(f"Gaussians with kl {true_kl}, from 100, 1,000 and 5,000 points: {np.round(estimates, 3)}", flush=True)
    null = [estimate_divergence(*split_randomly(), directory) for _ in range(options.splits)]
    print(
        f"{len(null)} random halves: mean estimate {np.mean([r.estimate for r in null]):.4f}, "
        f"{sum(r.p_value <= 0.05 for r in null)} with p ≤ 0.05, "
        f"{sum(r.interval[0] > 0 for r in null)} intervals above 0"
    )


if __name__ == "__main__":
    main()
