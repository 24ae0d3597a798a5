"""Build an export's predict.py: the source of `predict_script`, preceded by each fdd module that it imports.

The modules are copied whole and share one namespace. They must therefore import only the standard library, NumPy,
Pillow and each other (as `from MODULE import NAME`), and must define distinct names.
"""

import re
from importlib.resources import files

_SCRIPT = "fdd_cli.exporting.predict_script"
_INTERNAL_IMPORT = re.compile(r"^from (fdd_cli[\w.]+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


def collect_sources(module: str = _SCRIPT) -> dict[str, str]:
    """Return the source of `module` and of the fdd modules that it imports, each after its dependencies."""
    package, _, name = module.rpartition(".")
    source = files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
    sources: dict[str, str] = {}
    for dependency in _INTERNAL_IMPORT.findall(source):
        sources |= collect_sources(dependency)
    return sources | {module: _INTERNAL_IMPORT.sub("", source)}


def build_script() -> str:
    sources = collect_sources()
    docstring, _, sources[_SCRIPT] = sources[_SCRIPT].partition('"""\n')
    sections = (f"# {f' {module} ':=^118}\n{source}" for module, source in sources.items())
    return "\n\n".join([f'{docstring}"""', *sections])
