"""Render the Jinja templates."""

import base64
import hashlib
import shlex
from importlib.resources import files
from typing import Any

import jinja2

from fdd_cli.utils.text import format_percent
from fdd_cli.version import __version__


def render_template(template: str, script: str | None = None, **context: Any) -> str:
    """Render `template` with `context`. The page's Content-Security-Policy allows only the inlined file `script`."""
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": format_percent, "number": "{:,}".format, "quoted": shlex.quote}
    code = files(__package__).joinpath("templates", script).read_text(encoding="utf-8") if script else ""
    code_hash = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return environment.get_template(template).render(context, script=code, script_hash=code_hash, version=__version__)
