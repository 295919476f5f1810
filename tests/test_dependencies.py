"""Checks declared dependencies statically, since an installed but undeclared package passes other tests."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.conftest import REPOSITORY


def iterate_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    providers = packages_distributions()
    undeclared = {
        (path.relative_to(REPOSITORY / "src/latentwatch").as_posix(), module)
        for path in (REPOSITORY / "src").rglob("*.py")
        for module in set(iterate_imported_packages(path)) - {"latentwatch", *sys.stdlib_module_names}
        if not declared & set(map(canonicalize_name, providers.get(module, ())))
    }
    assert undeclared == {("runs/cluster.py", "ray")}  # an optional dependency
