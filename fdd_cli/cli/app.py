"""The typer commands. Their docstrings are the `--help` text. `fdd_cli` imports each implementation lazily."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from typer import Argument, Option

import fdd_cli
from fdd_cli.cli.registration import Group, register_command
from fdd_cli.config.run_spec import ADAPT_SETTINGS, INFERENCE_SETTINGS, SETTINGS
from fdd_cli.runtime import process
from fdd_cli.theory.generators import GENERATORS
from fdd_cli.version import __version__

app = typer.Typer(cls=Group, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode="markdown")
data = typer.Typer(cls=Group, no_args_is_help=True, help="Check, list and download datasets.")
cache = typer.Typer(cls=Group, no_args_is_help=True, help="Inspect or clear the caches.")
app.add_typer(data, name="data")
app.add_typer(cache, name="cache")

RunArgument = Annotated[str, Argument(help="A run directory from `fdd train`.")]
DomainsArgument = Annotated[list[str], Argument(help="Directories, list files or dataset names.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that you changed, or that fdd did not write.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fdd {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train an image classifier on a labelled domain, adapt it to an unlabelled one, and bound its error there.

    Try: `fdd train --source demo/printed --target demo/handwritten`
    """


@register_command(app, "train", SETTINGS)
def train(
    resume: Annotated[bool, Option("--resume", help="Continue the run from its last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    **settings: Any,
) -> BaseModel:
    """Train on the source and adapt to the target, without its labels.

    The defaults shown are those without `--preset`. `fdd presets NAME` prints what a preset overrides.
    """
    return fdd_cli.train(resume=resume, overwrite=overwrite, **settings)


@register_command(app, "label", INFERENCE_SETTINGS)
def label(
    run: RunArgument,
    count: Annotated[int, Option(help="How many images to select.")] = 20,
    out: Annotated[Path, Option(help="The CSV file to write, unless it has labels.")] = Path("labels.csv"),
    data: Annotated[str | None, Option(help="The images to select from. Default: the run's target.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, help="Random seed. Default: the run's.")] = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Select the most informative images to label, for `fdd adapt --labels`."""
    return fdd_cli.label(run, count, out, data, seed, overwrite, **settings)


@register_command(app, "adapt", ["target", "labels", *ADAPT_SETTINGS])
def adapt(
    run: RunArgument,
    out: Annotated[Path, Option(help="The new run's directory.")],
    label_budget: Annotated[int, Option(help="For research: train on this many of the target's labels.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Continue the new run from its last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    **settings: Any,
) -> BaseModel:
    """Create a run from an existing one, with new labels, a new target or both. It needs no source images."""
    return fdd_cli.adapt_run(run, out=out, label_budget=label_budget, resume=resume, overwrite=overwrite, **settings)


@register_command(app, "eval", INFERENCE_SETTINGS)
def evaluate(
    run: RunArgument,
    data: Annotated[str | None, Option(help="A labelled domain. Default: the run's target.")] = None,
    **settings: Any,
) -> BaseModel:
    """Evaluate a run: accuracy with its confidence interval, per-class accuracy, and the confusion matrix."""
    return fdd_cli.evaluate(run, data, **settings)


@register_command(app, "predict", INFERENCE_SETTINGS)
def predict(
    run: RunArgument,
    domains: Annotated[list[str], Argument(help="Images, directories, list files or dataset names.")],
    out: Annotated[str, Option(help="The CSV file to write, or - for standard output.")] = "predictions.csv",
    sort_into: Annotated[Path | None, Option(help="Also copy the images here, one directory per class.")] = None,
    link: Annotated[bool, Option("--link", help="Create symbolic links instead of copies.")] = False,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Write each image's path, label, confidence and novelty to a CSV file."""
    return fdd_cli.predict(run, domains, None if out == "-" else out, overwrite, sort_into, link, **settings)


@register_command(
    app,
    "estimate-divergence",
    [*INFERENCE_SETTINGS, "channels", "backbone", "weights", "image_size", "seed", "gamma1", "gamma2"],
)
def estimate_divergence(
    domains: DomainsArgument,
    div: Annotated[str, Option(help=f"One of {', '.join(GENERATORS)}, jeffreys.")] = "kl",
    run: Annotated[str | None, Option(help="Use this run's features and classifier.")] = None,
    radius: Annotated[float | None, Option(help="Maximum source error of a localized critic.")] = None,
    fail_above: Annotated[float | None, Option(help="Exit with 3 if an estimate exceeds this or saturates.")] = None,
    **settings: Any,
) -> BaseModel:
    """Estimate the divergence between two or more domains. It needs no labels and no training run."""
    return fdd_cli.estimate_divergence(*domains, div=div, run=run, radius=radius, fail_above=fail_above, **settings)


@register_command(app, "bound", INFERENCE_SETTINGS)
def bound(
    run: RunArgument,
    data: Annotated[str | None, Option(help="A new batch of images to assess. Default: the run's target.")] = None,
    table: Annotated[bool, Option("--table", help="Also print every bound of the paper.")] = False,
    fail_on_drift: Annotated[bool, Option("--fail-on-drift", help="Exit with status 3 if --data has drifted.")] = False,
    fail_above: Annotated[float | None, Option(help="Exit with status 3 if the error bound is above this.")] = None,
    delta: Annotated[float, Option(help="The probability that the confidence limits fail.")] = 0.05,
    div: Annotated[str, Option(help=f"The f-DD bounds' generator: one of {', '.join(GENERATORS)}.")] = "kl",
    lambda_star: Annotated[float, Option("--lambda", help="λ*, the error of the best joint classifier.")] = 0.0,
    label_these: Annotated[int | None, Option(help="Write this many random target images to --out.")] = None,
    out: Annotated[Path, Option(help="The CSV file for --label-these.")] = Path("label-these.csv"),
    labels: Annotated[Path | None, Option(help="That file with labels, for an exact confidence interval.")] = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Bound and estimate a run's error on its target or on a new batch, without their labels."""
    settings |= {"data": data, "table": table, "fail_on_drift": fail_on_drift, "fail_above": fail_above}
    return fdd_cli.bound(run, delta, div, lambda_star, label_these, out, labels, overwrite, **settings)


@register_command(app, "report", INFERENCE_SETTINGS)
def report(
    runs: Annotated[list[str], Argument(help="Run directories, or a sweep's directory.")],
    out: Annotated[Path | None, Option(help="The page to write. Default: report.html in the first run.")] = None,
    figures: Annotated[Path | None, Option(help="A directory for the figures as PDF and PNG.")] = None,
    labels: Annotated[Path | None, Option(help="The run's random sample (--label-these), filled in.")] = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Write one self-contained HTML page about a run, or comparing several."""
    return fdd_cli.report(*runs, out=out, figures=figures, labels=labels, overwrite=overwrite, **settings)


@register_command(app, "review", INFERENCE_SETTINGS)
def review(
    run: RunArgument,
    data: Annotated[str | None, Option(help="The images to show. Default: the run's target.")] = None,
    count: Annotated[int | None, Option(help="How many images to select for labelling. Default: 20.")] = None,
    out: Annotated[Path | None, Option(help="The page to write. Default: one in the run directory.")] = None,
    label_these: Annotated[int | None, Option(help="Show this many random images, without predictions.")] = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Write one self-contained HTML page to inspect a run's predictions, and to label images by keyboard.

    With `--label-these`, the page holds only a random sample, whose labels are for `fdd bound --labels`.
    """
    return fdd_cli.review(run, data, count, out, label_these=label_these, overwrite=overwrite, **settings)


@register_command(app, "sweep", [name for name in SETTINGS if name not in ("source", "target", "out")])
def sweep(
    file: Annotated[str, Argument(help="A TOML file, or a shipped sweep's name (see `fdd presets`).")],
    out: Annotated[Path | None, Option(help="The sweep's directory. Default: sweeps/NAME.")] = None,
    workers: Annotated[int | None, Option(min=1, help="Parallel runs. Default: one per GPU or core.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the `fdd train` commands.")] = False,
    overwrite: Overwrite = False,
    **settings: Any,
) -> BaseModel:
    """Run a grid of tasks, methods and seeds, and tabulate it. Settings given here apply to every run."""
    return (
        fdd_cli.plan_sweep(file, out, **settings)
        if dry_run
        else fdd_cli.sweep(file, out, workers, overwrite, **settings)
    )


@register_command(app, "export")
def export(
    run: RunArgument,
    out: Annotated[Path | None, Option(help="The directory to write. Default: export/ in the run.")] = None,
    formats: Annotated[list[str] | None, Option("--format", help="onnx or torch. Default: both.")] = None,
    overwrite: Overwrite = False,
) -> BaseModel:
    """Write the model as ONNX and torch.export files, with a script that runs them without fdd."""
    return fdd_cli.export(run, out, formats or (), overwrite)


@register_command(app, "presets")
def presets(name: Annotated[str | None, Argument(help="A preset or sweep to print.")] = None) -> BaseModel:
    """List the shipped presets and sweeps, or print one."""
    return fdd_cli.show_preset(name) if name else fdd_cli.list_presets()


@register_command(app, "schema")
def schema(name: Annotated[str, Argument(help="spec, settings, sweep-file, or a command's name.")]) -> BaseModel:
    """Print the JSON Schema of the spec or of a report."""
    return fdd_cli.schema(name)


@register_command(data, "check", ["data_root", "channels", "device", "precision", "backbone", "weights", "image_size"])
def check_data(
    domains: DomainsArgument,
    deep: Annotated[bool, Option("--deep", help="Also find near duplicates and likely label errors.")] = False,
    **settings: Any,
) -> BaseModel:
    """Count classes, and find unreadable files, class mismatches and duplicates."""
    return fdd_cli.check_data(domains, deep=deep, **settings)


@register_command(data, "list", ["data_root"])
def list_data(**settings: Any) -> BaseModel:
    """List the named datasets."""
    return fdd_cli.list_data(**settings)


@register_command(data, "fetch", ["data_root"])
def fetch_data(names: Annotated[list[str], Argument(help="Dataset names.")], **settings: Any) -> BaseModel:
    """Download datasets into the data root."""
    return fdd_cli.fetch_data(names, **settings)


@register_command(cache, "info")
def cache_info() -> BaseModel:
    """Show where the caches are, and their sizes."""
    return fdd_cli.cache_info()


@register_command(cache, "clear")
def clear_cache() -> BaseModel:
    """Delete the cached pixels, features and backbone weights."""
    return fdd_cli.clear_cache()


def _raise_keyboard_interrupt(signal_number: int, frame: object) -> None:
    raise KeyboardInterrupt(signal_number)


def main() -> None:
    process.configure_process()
    for stream in (sys.stdout, sys.stderr):
        # A legacy code page cannot encode some symbols in the help, or some characters in file and class names.
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)
    try:
        app(prog_name="fdd")
    finally:
        process.prepare_exit()
