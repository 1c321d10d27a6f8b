import ast

from tests.support import ROOT, run_python

LEVELS = [
    ["runtime"],
    ["progress", "tensors", "tracing"],
    ["data"],
    ["files"],
    ["datasets", "layers"],
    ["ranking", "training"],
    ["models"],
    ["evaluation", "export"],
    ["cli", "plots"],
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}


def imports():
    """Yields (the part of the package, a file in it, a module that it imports)."""
    for path in (ROOT / "tfrec").rglob("*.py"):
        part = path.relative_to(ROOT / "tfrec").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and part != "__init__":
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, path, prefix + alias.name) for alias in node.names)


def test_imports_run_one_way():
    for part, path, module in imports():
        top, _, rest = module.partition(".")
        keras_export = (part, module) == ("models", "tfrec.export")  # inside `model.export`
        if top == "tfrec" and not keras_export and (other := rest.split(".")[0]) != part:
            assert LEVEL[other] < LEVEL[part], f"{path} imports {module}"
        assert part not in ("data", "files", "datasets") or top not in ("keras", "tensorflow"), (
            f"{path} imports {module}"
        )


def test_importing_tfrec_changes_no_setting_and_loads_no_extras():
    code = "import os, sys, tfrec; print('TF_USE_LEGACY_KERAS' in os.environ, "
    code += "'tensorflow_recommenders' in sys.modules)"
    assert run_python(code) == "False False\n"
