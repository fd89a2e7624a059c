"""A library's private part is used in one file, and that library has an upper bound."""

import ast
import re
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]
TREES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes())
    for path in sorted(ROOT.glob("lightning_rl/**/*.py"))
}
# Python's own, or only the way to a private name.
PUBLIC = re.compile(r"_(replace|asdict|fields|make|exit|C|utils)")
PRIVATE_WITHOUT_UNDERSCORE = {"fit_loop"}


def nodes():
    return ((file, node) for file, tree in TREES.items() for node in ast.walk(tree))


def own_names():
    for _, node in nodes():
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def used_names():
    for file, node in nodes():
        match node:
            case ast.Attribute(_, name) | ast.alias(name):
                yield file, name.rpartition(".")[2]
            case ast.Constant(str(name)) if re.fullmatch(r"_\w+_hooks|_modules|_max_\w+", name):
                yield file, name


def test_each_private_name_has_one_home():
    own, homes = set(own_names()), defaultdict(set)
    for file, name in used_names():
        is_private = re.match("_[A-Za-z]", name) or name in PRIVATE_WITHOUT_UNDERSCORE
        if is_private and name not in own and not PUBLIC.fullmatch(name):
            homes[name].add(file)
    assert homes["_opt_called"] == {"lightning_rl/nn/internals.py"}  # so the search does find
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_mlflows_tables_have_one_home():
    texts = ((file, node.value) for file, node in nodes() if isinstance(node, ast.Constant))
    files = {file for file, text in texts if re.match("(SELECT|UPDATE|DELETE) ", str(text))}
    assert files == {"lightning_rl/tracking/sqlite.py"}


@pytest.mark.parametrize("name", ["torch", "pytorch-lightning", "mlflow", "gymnasium", "submitit"])
def test_a_library_whose_private_parts_are_used_has_an_upper_bound(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["slurm"]
    (requirement,) = (text for text in requirements if re.match(rf"{name}[\[>]", text))
    assert "<" in requirement
