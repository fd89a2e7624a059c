"""A setting is declared once, and its help, its warnings and its checks on resume follow."""

import inspect
import pydoc
import runpy
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

from lightning_rl import InputError
from lightning_rl.algorithms import A2C, BC, PPO, Condition, setting
from lightning_rl.algorithms.registry import class_names, find_algorithm
from lightning_rl.schema.settings import help_of, rules_of
from tests.support.runs import train

pytestmark = pytest.mark.quick

NO_BONUS = Condition("without algorithm.bonus=true", lambda run: not run.settings.bonus)


@dataclass(frozen=True, kw_only=True)
class BonusSettings(A2C.Settings):
    bonus: bool = setting(False, resume="fixed")
    """Add a bonus
    to the reward."""
    widths: list[int] = setting([8], unused=NO_BONUS, resume="weights")


@dataclass(frozen=True, kw_only=True)
class OnByDefault(BonusSettings):
    bonus: bool = True


class Bonus(A2C):
    Settings = BonusSettings


def run(**settings):
    return train(algorithm={"class_path": Bonus, **settings}, env="CartPole-v1", total_steps=40)


def resume(path, **settings):
    return train(resume=path, algorithm={"class_path": Bonus, **settings}, total_steps=80)


def test_a_subclass_that_changes_a_default_keeps_the_help_and_the_rules():
    assert help_of(OnByDefault, "bonus") == "Add a bonus to the reward."
    assert rules_of(OnByDefault, "bonus").resume == "fixed"


def test_instances_do_not_share_a_default_list():
    BonusSettings().widths.append(1)
    assert BonusSettings().widths == [8]


def test_a_users_unused_setting_is_warned_of(caplog):
    run(widths=[4], bonus=True)
    assert "has no effect" not in caplog.text
    run(widths=[4])
    assert "algorithm.widths has no effect without algorithm.bonus=true" in caplog.messages


def test_a_users_fixed_setting_stops_a_resume_but_not_a_new_run():
    path = run().result.last_checkpoint
    with pytest.raises(InputError, match=r"algorithm\.bonus cannot change on resume.* false"):
        resume(path, bonus=True)
    assert resume(path, widths=[4]).result.env_steps == 80  # which this run does not read
    assert Bonus.load_from_checkpoint(path, bonus=True).settings.bonus


def test_a_setting_that_the_weights_depend_on_stops_a_new_run_too():
    path = run(bonus=True).result.last_checkpoint
    with pytest.raises(InputError, match=r"algorithm\.widths cannot change, .* \[8\]"):
        Bonus.load_from_checkpoint(path, widths=[4])
    changed = {"class_path": Bonus, "bonus": True, "widths": [4]}
    with pytest.raises(InputError, match=r"learned with algorithm\.widths=\[8\]"):
        train(algorithm=changed, env="CartPole-v1", init_from=path)


def test_a_fixed_setting_cannot_change_through_an_environment_variable(monkeypatch):
    monkeypatch.setenv("BONUS", "false")
    path = run(bonus="${oc.env:BONUS}").result.last_checkpoint
    monkeypatch.setenv("BONUS", "true")
    with pytest.raises(InputError, match=r"algorithm\.bonus cannot change"):
        resume(path)


@pytest.mark.parametrize("name", class_names().values())
def test_the_signature_and_the_help_show_every_setting(name):
    algorithm = find_algorithm(name)
    parameters = inspect.signature(algorithm).parameters
    text = pydoc.render_doc(algorithm, renderer=pydoc.plaintext)
    assert {"env", "total_steps", "seed", "network"} < parameters.keys()
    for field in fields(algorithm.Settings):
        assert parameters[field.name].default == getattr(algorithm.Settings(), field.name)
        assert f" {field.name}: {help_of(algorithm.Settings, field.name).strip('[')[:4]}" in text


def test_the_signature_has_plain_types_and_follows_a_subclass():
    assert inspect.signature(PPO).parameters["clip"].annotation is float
    assert inspect.signature(BC).parameters["env"].default is None
    assert inspect.signature(Bonus).parameters["widths"].default == [8]


def test_the_type_stub_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "type_stub.py"))
    assert script["STUB"].read_text("utf-8") == script["stub"](), "run python scripts/type_stub.py"


class Nested(A2C):
    @dataclass(frozen=True, kw_only=True)
    class Settings(A2C.Settings):
        beta: float = 1.0
        """The temperature."""


def test_a_nested_class_has_its_help():
    assert help_of(Nested.Settings, "beta") == "The temperature."


def test_a_declaration_that_would_do_nothing_is_refused():
    class Undecorated(A2C):
        class Settings(A2C.Settings):
            beta: float = 1.0

    class Shadowed(A2C):
        @dataclass(frozen=True, kw_only=True)
        class Settings(A2C.Settings):
            seed: int = 1

    with pytest.raises(InputError, match="needs @dataclass"):
        Undecorated("CartPole-v1")
    with pytest.raises(InputError, match=r"Shadowed\.Settings\.seed"):
        Shadowed("CartPole-v1")
    with pytest.raises(ValueError, match="not 'fix'"):
        setting(1, resume="fix")
