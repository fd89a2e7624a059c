import sys
from fractions import Fraction

import cloudpickle
import pytest

from lightning_rl.errors import InputError
from lightning_rl.plugins import Plugin, import_module, import_object, only_imports
from lightning_rl.schema import parse, to_plain

CODE = """
from pathlib import Path

with Path("executions").open("a") as log:
    log.write("x")

def scale(value, factor):
    return value * factor
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "my_code.py").write_text(CODE)
    yield tmp_path
    sys.modules.pop("my_code", None)


@pytest.mark.parametrize("path", ["my_code.scale", "my_code:scale", "./my_code.py:scale"])
def test_each_form_of_path_is_built_and_its_code_runs_once(folder, path):
    assert [Plugin(path, {"factor": 3}).build(value) for value in (2, 4)] == [6, 12]
    assert (folder / "executions").read_text() == "x"


def test_files_of_one_name_in_two_folders_are_kept_apart(folder):
    for name in "ab":
        (folder / name).mkdir()
        (folder / name / "json.py").write_text(f"NAME = {name!r}")
    assert [import_object(f"{name}/json.py:NAME") for name in "ab"] == ["a", "b"]
    assert not hasattr(sys.modules["json"], "NAME")


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (Plugin("no_such.module.Name"), "there is no module 'no_such'"),
        (Plugin("missing.py:name"), "there is no file"),
        (Plugin("my_code.scael"), "did you mean 'scale'"),
        (Plugin("my_code.py"), "not of the form"),
        (Plugin("scale"), "not of the form"),
        (Plugin("my_code:f.<locals>.g"), "top level of a module"),
        (Plugin("math.pi"), "not a class or a function"),
        (Plugin("my_code.scale", {"facter": 2}), "did you mean 'factor'"),
        (Plugin("my_code.scale"), "missing a required argument: 'factor'"),
    ],
)
def test_a_mistake_in_the_config_is_an_input_error(plugin, message):
    with pytest.raises(InputError, match=message):
        plugin.build(1)


@pytest.mark.parametrize("path", ["my_code.scale", "my_code.py:scale"])
def test_a_failure_in_the_users_code_keeps_its_traceback(folder, path):
    (folder / "my_code.py").write_text("import not_installed_anywhere")
    with pytest.raises(ModuleNotFoundError) as error:
        import_object(path)
    assert error.traceback[-1].path.name == "my_code.py"

    (folder / "my_code.py").write_text(CODE)
    with pytest.raises(TypeError, match="unsupported operand"):
        Plugin(path, {"factor": None}).build(1)


def test_a_local_class_works_from_python_and_in_a_subprocess_env():
    class Local:
        def __init__(self, size=1):
            self.size = size

    plugin = parse(Plugin, {"class_path": Local, "init_args": {"size": 2}})
    assert isinstance(parse(Plugin, Local).build(), Local)
    assert cloudpickle.loads(cloudpickle.dumps(plugin)).build().size == 2
    assert type(to_plain(plugin)["class_path"]) is str


@pytest.mark.parametrize(
    "path",
    [
        "my_code.scale",
        "my_code.py:scale",
        "lightning_rl.py:name",
        "lightning_rl_extra.name",
        "lightning_rl.plugins:Path",
        "lightning_rl.plugins:importlib.import_module",
        "lightning_rl.plugins:import_object.__globals__",
        "lightning_rl.plugins:Plugin.__class__",
        "lightning_rl.__main__:main",
    ],
)
def test_only_imports_refuses_outside_code_without_running_it(folder, path):
    with only_imports(["my"]), pytest.raises(InputError, match="allow_imports") as error:
        import_object(path)
    assert path in str(error.value)
    assert not (folder / "executions").exists()


@pytest.mark.parametrize("location", ["my_code", "my_code.py"])
def test_a_whole_module_is_imported_under_the_same_rules(location):
    with only_imports([]), pytest.raises(InputError, match="allow_imports"):
        import_module(location)
    assert import_module(location).scale is import_object(f"{location}:scale")


def test_only_imports_admits_this_package_and_what_is_listed(folder):
    with only_imports(["json", str(folder / "my_code.py")]):
        assert import_object("lightning_rl.plugins.Plugin") is Plugin
        assert import_object("json.decoder.JSONDecoder").__name__ == "JSONDecoder"
        assert import_object("my_code.py:scale")(2, 3) == 6
    assert import_object("fractions.Fraction") is Fraction
