"""Presets: TOML files of settings, and the order in which they and the user's settings apply."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from fdd_cli.config.run_spec import FIELDS, RunSpec, expand_alone, validate_settings
from fdd_cli.utils.errors import InputError, make_unknown_name_error
from fdd_cli.utils.files import read_toml

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the presets inside the package; a checkout holds them beside it.
PRESETS = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "presets"


def list_presets_in(directory: Path = PRESETS) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def find_preset_file(name: str, kind: str = "preset", directory: Path = PRESETS) -> Path:
    """Return the built-in file called `name`, or else the user's file at that path."""
    known = list_presets_in(directory)
    path = known.get(name, Path(name).expanduser())
    if path.is_file():
        return path
    if path.suffix == ".toml":
        raise InputError(f"The {kind} file {name} does not exist. Check the path, or name one of {', '.join(known)}.")
    raise make_unknown_name_error(kind, name, known)


def get_short_name(reference: str) -> str:
    """Return `amazon` for the dataset `office31/amazon`, and for a directory of that name."""
    return Path(reference).stem.lower()


def join_short_names(references: Iterable[str]) -> str:
    return "+".join(map(get_short_name, references))


def _read_preset(name: str, settings: Mapping[str, Any], descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the values of the preset `name`, with its base's and with the rules that match `settings`."""
    file = find_preset_file(name).resolve()
    if file in descendants:
        raise InputError(f"The preset {name} extends itself. Correct its `extends`.")
    values = expand_alone(read_toml(file))
    if ".py:" in str(values.get("method")):
        values["method"] = str(file.parent / Path(values["method"]).expanduser())
    if base := str(values.pop("extends", "")):
        base = base if base in list_presets_in() else str(file.parent / base)
        values = _read_preset(base, settings, (*descendants, file)) | values
    values.pop("description", None)
    rules = values.pop("when", [])
    if not isinstance(rules, list) or not all(isinstance(rule, dict) and "set" in rule for rule in rules):
        raise InputError(f"In the preset {name}, write each rule as a [[when]] table with a `set` key.")
    for rule in rules:
        overrides, current = rule.pop("set"), validate_settings({**values, **settings}, partial=True).to_settings()
        current |= {key: join_short_names(current[key]) for key in ("source", "target")}
        if all(current.get(key) == expected for key, expected in rule.items()):
            values |= overrides
    return values


def resolve_settings(settings: Mapping[str, Any], default_preset: str, partial: bool = False) -> RunSpec:
    """Return the spec of the preset's values, overridden by the user's `settings`."""
    preset = validate_settings(settings, partial=True).output.preset or default_preset
    return validate_settings({**_read_preset(preset, settings), **expand_alone(settings), "preset": preset}, partial)


def parse_assignments(assignments: Iterable[str], valid: Collection[str]) -> dict[str, Any]:
    """Parse `--set KEY=VALUE` pairs. The spec converts each value, and `null` clears one."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as --set lr=0.01, and got '{assignment}'.")
        key = key.replace("-", "_")
        if key not in valid:
            raise make_unknown_name_error("setting", key, valid)
        if key in values:
            raise InputError(f"--set gives {key} twice. Give it once.")
        values[key] = None if value == "null" else value
    return values


def format_train_command(settings: Mapping[str, Any]) -> str:
    """Return the `fdd train` command for `settings`, quoted for a POSIX shell."""
    return shlex.join(["fdd", "train", *format_flags(settings)])


def format_flags(settings: Mapping[str, Any]) -> list[str]:
    arguments = []
    for key, value in settings.items():
        flag = key.replace("_", "-")
        if value is None:
            arguments += ["--set", f"{key}=null"]
        elif isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for item in value if isinstance(value, list) else [value]:
                arguments += [f"--{flag}", str(item)]
    return arguments


def get_overrides(spec: RunSpec) -> dict[str, Any]:
    """Return the fewest settings that reproduce `spec`."""
    values, gammas = spec.to_settings(), ("gamma1", "gamma2")
    explicit = {key: values[key] for key in ("source", "target", "preset", "method", "div")}
    if spec.loss.alone:
        explicit["alone"] = True
    if spec.output.preset not in list_presets_in():
        # The user's file may be deleted or changed, so its values are listed instead.
        explicit["preset"] = "frozen"
    base = resolve_settings(explicit | {key: values[key] for key in gammas}, "frozen", partial=True).to_settings()
    base |= {key: FIELDS[key].default for key in gammas}
    if spec.model.backbone != base["backbone"]:
        # Without an explicit size, another backbone would use its native one.
        base["image_size"] = None
    return explicit | {key: value for key, value in values.items() if value != base[key] and key != "out"}
