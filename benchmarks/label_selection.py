"""Measure how correct labels change accuracy, by selection strategy. `python -m benchmarks.label_selection`.

Each selection is written as a file with only `path` and `label`, and passed to `fdd adapt`. The labels come from the
targets' directories. Runs without labels are shared with benchmarks.fields.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import fdd_cli
from benchmarks.fields import ALL_FIELDS, get_field_tasks, train_or_reuse
from fdd_cli.utils.files import write_csv

QUERY_COUNT = 20


def get_true_label(path):
    return Path(path).parent.name


def label_correctly(paths):
    return {path: get_true_label(path) for path in paths}


def find_errors(run, target, rng):
    """Return the paths of `target` in random order, and those that `run` misclassifies."""
    rows = fdd_cli.predict(run, target).rows
    rows = [rows[index] for index in rng.permutation(len(rows))]
    return [row.path for row in rows], [row.path for row in rows if row.label != get_true_label(row.path)]


def select_labels(paths, errors, rng):
    """Return user-selected label sets, by name."""
    class_name = rng.choice(sorted(set(map(get_true_label, paths))))
    return {
        "20 errors": label_correctly(errors[:20]),
        "60 errors": label_correctly(errors[:60]),
        "10 of one class": label_correctly([path for path in paths if get_true_label(path) == class_name][:10]),
        "one `none`": {paths[0]: "none"},
    }


def select_among_queries(queries, errors):
    """Return label sets that cover only some of the queries, by name."""
    class_name = get_true_label(queries[0])
    return {
        "errors among the queries": label_correctly(path for path in queries if path in errors),
        "the queries of one class": label_correctly(path for path in queries if get_true_label(path) == class_name),
        "`none` for the first query": {queries[0]: "none"},
    }


def adapt_with(run, labels, directory):
    """Return the new run, and its changes in accuracy and in estimated accuracy on the other images, in points."""
    directory = Path(tempfile.mkdtemp(dir=directory))
    write_csv(directory / "labels.csv", ["path", "label"], labels.items())
    report = fdd_cli.adapt_run(run, labels=directory / "labels.csv", out=directory / "run")
    change = report.change
    gains = report.target.accuracy - change.accuracy_before, change.error_estimate_before - change.error_estimate_after
    return report.run, 100 * np.array(gains)


def measure_task(task, directory, draw_count):
    """Yield (selection name, changes) for each draw."""
    run, target = train_or_reuse(task, "default", 0, directory, {}).run, task.write_lists(directory)[1]
    with tempfile.TemporaryDirectory() as temp_directory:
        queries = fdd_cli.label(run, QUERY_COUNT, Path(temp_directory, "queries.csv")).paths
        queried_run, changes = adapt_with(run, label_correctly(queries), temp_directory)
        yield f"{QUERY_COUNT} queries", changes
        for draw in range(draw_count):
            rng = np.random.default_rng(draw)
            paths, errors = find_errors(run, target, rng)
            selections = select_labels(paths, errors, rng)
            if draw == 0:
                selections |= select_among_queries(queries, errors)
            yield from (
                (name, adapt_with(run, labels, temp_directory)[1]) for name, labels in selections.items() if labels
            )
            paths, errors = (
                [path for path in group if path not in queries] for group in find_errors(queried_run, target, rng)
            )
            for name, labels in select_labels(paths, errors, rng).items():
                if labels:
                    yield f"{name}, after {QUERY_COUNT} queries", adapt_with(queried_run, labels, temp_directory)[1]


def print_table(changes):
    print("| labels | accuracy, mean | worst task | worst draw | estimate, mean | max increase | its accuracy change |")
    print("|---" + "|--:" * 6 + "|")
    for name, by_task in changes.items():
        means = np.array([np.mean(draws, 0) for draws in by_task.values()])
        draws = np.concatenate(list(by_task.values()))
        accuracy = means[:, 0].mean(), means[:, 0].min(), draws[:, 0].min()
        values = (*accuracy, means[:, 1].mean(), *draws[draws[:, 1].argmax()][::-1])
        print(f"| {name} | " + " | ".join(f"{value:+.1f}" for value in values) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/fields"))
    options = parser.parse_args()
    changes = defaultdict(lambda: defaultdict(list))
    for task in get_field_tasks(fields=ALL_FIELDS):
        for name, change in measure_task(task, options.out.absolute(), options.draws):
            changes[name][task].append(change)
    print_table(changes)


if __name__ == "__main__":
    main()
