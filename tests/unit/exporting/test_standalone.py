import ast
import sys
from collections import defaultdict

from fdd_cli.exporting.standalone import build_script


def test_each_global_name_has_one_meaning():
    meanings = defaultdict(set)
    for node in ast.parse(build_script()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                meanings[alias.asname or alias.name].add((getattr(node, "module", None), alias.name))
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            meanings[node.name].add(node.lineno)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for name in ast.walk(node.targets[0] if isinstance(node, ast.Assign) else node.target):
                if isinstance(name, ast.Name):
                    meanings[name.id].add(node.lineno)
    assert "predict" in meanings
    assert [name for name, definitions in meanings.items() if len(definitions) > 1] == []


def test_script_imports_only_numpy_and_pillow_eagerly():
    script = build_script()
    body = ast.parse(script).body
    modules = [node.module for node in body if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in body if isinstance(node, ast.Import) for alias in node.names]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy", "PIL"}
    assert "from fdd_cli" not in script
    assert "import fdd_cli" not in script
