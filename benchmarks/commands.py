"""Time every command, through the CLI and Python. `python -m benchmarks.commands [INPUT...]`.

Cold is a new process with an empty cache. Warm is the same command again: a new process for the CLI, and the same
process for Python. `--warm` uses the user's cache, and reports only warm times.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.processes import run_fdd, run_timed
from fdd_cli.config.presets import format_flags
from fdd_cli.data.cache import get_cache_root

#: For each input, the function that writes its source and target, and its non-default settings.
INPUTS = {
    # The default holdout of 0.1 leaves too few images for a bound.
    "50": (inputs.write_small_task, {"holdout": 0.3}),
    "photos": (inputs.write_photo_task, {"holdout": 0.3}),
    "office31": (lambda directory: ("dslr", "webcam"), {}),
    "pooled": (inputs.write_concatenated_task, {}),
    "100000": (lambda directory: inputs.write_digit_task(directory, 100_000), {"preset": "digits", "steps": 300}),
}

CALL_TWICE_SCRIPT = """
import json, shutil, sys, time
function, arguments, keywords, leftover = json.loads(sys.argv[1])
import fdd_cli
getattr(fdd_cli, function)(*arguments, **keywords)
shutil.rmtree(leftover, ignore_errors=True)
started = time.perf_counter()
getattr(fdd_cli, function)(*arguments, **keywords)
print(time.perf_counter() - started)
"""

COMMANDS_WITHOUT_IMAGES = {
    "presets": ("list_presets", [], {}),
    "schema": ("schema", ["spec"], {}),
    "data list": ("list_data", [], {}),
    "cache info": ("cache_info", [], {}),
    "cache clear": ("clear_cache", [], {}),
}


def get_image_commands(source, target, settings, run, out):
    """Return the (function name, arguments, keyword arguments) of each command that reads images."""
    task = {"source": source, "target": target, **settings}
    sweep = run.with_name("sweep.toml")
    lines = [f"{key} = {json.dumps(value)}" for key, value in task.items()]
    methods = ["[methods.kl]", 'div = "kl"', "[methods.chi2]", 'div = "chi2"']
    sweep.write_text("\n".join(["seeds = [0]", "[tasks.task]", *lines, *methods]))
    feature_options = {"run": run} if "preset" in settings else {}
    return {
        "data check": ("check_data", [[source, target]], {}),
        "train": ("train", [], task | {"out": out}),
        "eval": ("evaluate", [run], {}),
        "predict": ("predict", [run, target], {"out": out / "predictions.csv"}),
        "bound": ("bound", [run], {}),
        "label": ("label", [run], {"out": out / "labels.csv"}),
        "adapt": ("adapt_run", [run], {"label_budget": 20, "out": out}),
        "review": ("review", [run], {"out": out / "review.html"}),
        "estimate-divergence": ("estimate_divergence", [source, target], feature_options),
        "report": ("report", [run], {"out": out / "report.html"}),
        "export": ("export", [run], {"out": out}),
        "sweep": ("sweep", [sweep], {"out": out}),
    }


def time_commands(commands, interfaces, run, out, user_cache):
    for name, (function, arguments, keywords) in commands.items():
        cache, timings = user_cache or run.with_name("cache"), {}
        for interface in interfaces:
            shutil.rmtree(run.with_name("cache"), ignore_errors=True)
            shutil.rmtree(out, ignore_errors=True)
            if interface == "cli":
                args = [*name.split(), *(arguments[0] if name == "data check" else arguments), "--quiet"]
                args += format_flags(keywords)
                cold = run_fdd(cache, *args)
                shutil.rmtree(out, ignore_errors=True)
                timings[interface] = cold.seconds, run_fdd(cache, *args).seconds, cold.peak_gib
            else:
                result = run_timed(
                    cache, "-c", CALL_TWICE_SCRIPT, json.dumps([function, arguments, keywords, out], default=str)
                )
                warm = float(result.output)
                timings[interface] = result.seconds - warm, warm, result.peak_gib
        if name == "train":
            shutil.move(out, run)
        cells = (f"{cold:.1f} / " * (not user_cache) + f"{warm:.1f}" for cold, warm, _ in timings.values())
        print(f"| {name} | {' | '.join(cells)} | {max(peak for *_, peak in timings.values()):.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help=f"any of none, {', '.join(INPUTS)}")
    parser.add_argument("--interface", choices=["cli", "python"], action="append")
    parser.add_argument("--warm", action="store_true", help="Use the user's cache, and report only warm times.")
    options = parser.parse_args()
    interfaces = options.interface or ["cli", "python"]
    for name in options.inputs or ["none", *INPUTS]:
        # One of the commands without images clears the cache.
        user_cache, times = (
            (get_cache_root().parent, "warm") if options.warm and name != "none" else (None, "cold / warm")
        )
        print(f"\n| input: {name} | {' | '.join(f'{i}, {times}, s' for i in interfaces)} | peak GiB |")
        print(f"|---|{'--:|' * (len(interfaces) + 1)}", flush=True)
        with tempfile.TemporaryDirectory() as temp_directory:
            run, out, commands = Path(temp_directory, "run"), Path(temp_directory, "out"), COMMANDS_WITHOUT_IMAGES
            if name != "none":
                write, settings = INPUTS[name]
                commands = get_image_commands(*map(str, write(Path(temp_directory, "images"))), settings, run, out)
            time_commands(commands, interfaces, run, out, user_cache)


if __name__ == "__main__":
    main()
