"""Behavior shared by all commands: flags generated from the run spec, `--set`, `--json`, `--quiet`, exit statuses."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from fdd_cli.cli.console import Terminal
from fdd_cli.config.components import TUNING
from fdd_cli.config.presets import find_preset_file, parse_assignments
from fdd_cli.config.run_spec import FIELDS, get_group
from fdd_cli.schemas.predictions import COLUMNS
from fdd_cli.utils.errors import FddError, InputError, Interrupted, translate_resource_errors
from fdd_cli.utils.files import read_toml, to_csv, to_json
from fdd_cli.utils.progress import use_listener

Command = Callable[..., Any]


def _hide_switch_types(parameters: list[Any]) -> list[Any]:
    """Remove the `<bool>` that typer's help shows after a switch, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))


class _UniqueFlagsCommand(TyperCommand):
    """Rejects a repeated flag, of which the default parser would silently keep only the last value."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_switch_types(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parsed_options = self.make_parser(ctx).parse_args(list(args))
        remaining_args = super().parse_args(ctx, args)
        for option, count in Counter(parsed_options).items():
            if count > 1 and not option.multiple and not ctx.resilient_parsing:
                ctx.fail(f"{'/'.join(option.opts + option.secondary_opts)} was given {count} times. Give it once.")
        return remaining_args


def _make_option(name: str, value_type: Any, default: Any, *flags: str, **option_kwargs: Any) -> inspect.Parameter:
    annotation = Annotated[value_type, typer.Option(*flags, show_default=False, **option_kwargs)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


@cache
def _read_default_presets() -> list[dict[str, Any]]:
    """Return the settings of the presets that `fdd train` uses when `--preset` is not given."""
    return [read_toml(find_preset_file(name)) for name in ("frozen", "digits")]


def _describe_default(name: str, default: Any) -> str:
    """Return the help's sentence on the setting's default, which is `default` unless a default preset overrides it."""
    images, digits = (preset.get(name, default) for preset in _read_default_presets())
    if images in (None, []) or name == "image_size":
        return ""
    images, digits = (("off", "on")[value] if isinstance(value, bool) else value for value in (images, digits))
    return f" Default: {images}." if images == digits else f" Default: {images} ({digits} for digits)."


def _make_field_option(name: str, show_default: bool) -> inspect.Parameter:
    """Return the option for the run spec field `name`.

    Its default is None, so that it overrides a preset only if given.
    """
    field = FIELDS[name]
    value_type: Any = field.annotation
    description = field.description
    if isinstance(value_type, UnionType):
        (value_type,) = set(get_args(value_type)) - {NoneType}
    if get_origin(value_type) is Literal:
        value_type, description = str, f"{description} One of {', '.join(get_args(value_type))}."
    if show_default:
        description = f"{description}{_describe_default(name, field.default)}"
    group = get_group(name)
    return _make_option(name, value_type | None, None, help=description, rich_help_panel=group, hidden=group == TUNING)


def register_command(app: typer.Typer, name: str, fields: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Return a decorator that registers a function, which returns a report, as the command `name`.

    Each run spec field in `fields` becomes a flag, and the function receives those that the user set as `**settings`.
    """
    field_names = list(fields)

    def register(function: Command) -> Command:
        def run(*, as_json: bool, quiet: bool, assignments: list[str] | None = None, **options: Any) -> None:
            from fdd_cli.cli.render import render_report

            is_piped = name == "predict" and options["out"] == "-"
            terminal = Terminal(as_json or is_piped, quiet)
            arguments = {k: value for k, value in options.items() if k not in field_names or value not in (None, [])}
            try:
                if as_json and is_piped:
                    raise InputError("--json and --out - both need standard output. Give one of them.")
                # Libraries print while they download, which must not corrupt the JSON or CSV on stdout.
                log_stream = sys.stderr if as_json or is_piped else sys.stdout
                with use_listener(terminal), translate_resource_errors(), redirect_stdout(log_stream):
                    report = function(**arguments | parse_assignments(assignments or [], valid=field_names))
            except (FddError, KeyboardInterrupt) as exception:
                message = "Stopped. Caches and finished files are intact."
                error = exception if isinstance(exception, FddError) else Interrupted(message, *exception.args)
                terminal.print_error(str(error))
                if as_json and terminal.is_rank_zero:
                    print(to_json({"error": str(error)}))
                raise typer.Exit(error.exit_status) from None
            if terminal.is_rank_zero and as_json:
                print(to_json(report.model_dump()))
            elif terminal.is_rank_zero:
                if is_piped:
                    terminal.write_stdout(to_csv(COLUMNS, report.rows))
                for item in render_report(report):
                    terminal.print_item(item)
            raise typer.Exit(getattr(report, "exit_status", 0))

        declared = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        json_help = "Print one JSON object. Other output goes to standard error."
        shared = [
            _make_option("as_json", bool, False, "--json", help=json_help),
            _make_option("quiet", bool, False, "--quiet", "-q", help="Print only the result and errors."),
        ]
        if field_names:
            usage = "Set any setting. This overrides presets and flags."
            shared += [_make_option("assignments", list[str] | None, None, "--set", metavar="KEY=VALUE", help=usage)]
        # Other commands take their defaults from a stored run or a sweep file.
        parameters = [*declared, *(_make_field_option(field, name == "train") for field in field_names), *shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name, cls=_UniqueFlagsCommand, help=inspect.getdoc(function))(run)
        return function

    return register
