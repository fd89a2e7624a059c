"""Whole configs, checked against the real settings of the package."""

import pytest

from lightning_rl.algorithms import PPO
from lightning_rl.config import list_presets, read_config, to_yaml
from lightning_rl.errors import InputError, SettingError

pytestmark = pytest.mark.quick

SMALLEST = {"algorithm": {"name": "ppo"}, "env": {"id": "CartPole-v1"}}
MINE = """
from dataclasses import dataclass
from lightning_rl.algorithms import PPO

class Mine(PPO):
    defaults = {"env": {"num_envs": 3}, "network": {"activation": "relu"}}

    @dataclass(frozen=True, kw_only=True)
    class Settings(PPO.Settings):
        boldness: float = 1.0
"""


@pytest.fixture
def from_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MINE)

    def from_text(text, *overrides):
        (tmp_path / "my.yaml").write_text(text, encoding="utf-8")
        return read_config([SMALLEST, "my.yaml"], overrides).resolve()

    return from_text


def test_values_are_read_as_meant(from_text):
    config = from_text("total_steps: 1e6\nalgorithm: {name: PPO, lr: 3e-4}\nnetwork: {hidden: 64}")
    assert repr(config.total_steps) == "1000000"
    assert (config.algorithm_class, config.stored["algorithm"]["name"]) == (PPO, "ppo")
    assert config.algorithm.lr == 0.0003
    assert list(config.network.hidden) == [64]


def test_a_quoted_number_is_a_number_for_a_numeric_key(from_text):
    config = from_text('{"seed": "3", "algorithm": {"gamma": "0.98"}}')
    assert (config.seed, config.algorithm.gamma) == (3, 0.98)


@pytest.mark.parametrize("name", ["1.10", "no", "007", "1:30", "1e3", "2026-01-02", "0,001"])
def test_text_settings_keep_their_spelling(from_text, name):
    assert from_text(f"tracking:\n  run_name: {name}").tracking.run_name == name
    assert from_text("seed: 0", f"tracking.run_name={name}").tracking.run_name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algorithm:\n  lr: 0,001", "write decimals as 0.001"),
        ("seed: 010", "seed must be a whole number >= 0, not '010'; drop the leading zero"),
        ("seed: 1:30", "seed must be a whole number"),
        ("seed:", "seed must be a whole number >= 0, not empty"),
        ("seed: ???", "seed is still ???"),
        ("algorithm: {gamma: .nan}", "not '.nan'; it must be finite"),
        ("algorithm: {gama: 0.9}", "unknown key 'algorithm.gama' (did you mean 'gamma'?)"),
        ("algorithm: {name: pppo}", "did you mean 'ppo'"),
        ("algorithm: {name: ppo, class_path: a.B}", "not both"),
        ("algorithm: {class_path: pathlib.Path}", "not a subclass of lightning_rl's Algorithm"),
        ("algorithm: {num_envs: 2}", "did you mean 'env.num_envs'"),
        ("gamma: 0.9", "did you mean 'algorithm.gamma'"),
        ("Seed: 1", "did you mean 'seed'"),
        ("network: {hidden: [64, x]}", "network.hidden.1 must be a whole number"),
        ("trainer: {device: 2}", "unknown key 'trainer.device' (did you mean 'devices'?)"),
        ("trainer: {num_nodes: two}", "trainer.num_nodes must be a whole number"),
        ("trainer: 2", "trainer must be a mapping"),
        ("seed: ${total_step}", "which is not set (did you mean 'total_steps'?)"),
        ("seed: ${oc.env:LIGHTNING_RL_UNSET}", "'LIGHTNING_RL_UNSET' not found"),
    ],
)
def test_errors_name_file_key_and_cause(from_text, text, message):
    with pytest.raises(InputError, match=r"^my\.yaml: ") as error:
        from_text(text)
    assert message in str(error.value)


def test_later_checks_can_name_the_source(from_text):
    config = from_text("env: {num_envs: 5}", "seed=1")
    blamed = [
        config.with_source(SettingError(key, "bad")) for key in ("env.num_envs", "seed", "threads")
    ]
    assert list(map(str, blamed)) == ["my.yaml: bad", "override 'seed=1': bad", "bad"]


def test_an_algorithm_is_required():
    with pytest.raises(InputError, match=r"algorithm\.name is required"):
        read_config([{"env": "CartPole-v1"}]).resolve()


def test_trainer_arguments_are_typed_where_lightning_says_how(from_text):
    trainer = from_text(
        "trainer: {num_sanity_val_steps: 1e3, benchmark: no, precision: 32}"
    ).trainer
    defaults = {"accelerator": "auto", "devices": 1}
    assert repr(trainer) == repr(
        defaults | {"num_sanity_val_steps": 1000, "benchmark": False, "precision": 32}
    )


def test_an_outside_algorithm_brings_its_settings_and_defaults(from_text):
    text = "algorithm: {class_path: 'mine.py:Mine', init_args: {boldness: 2}}\nenv: Acrobot-v1"
    config = from_text(text, "network.activation=tanh", "algorithm.gamma=0.5")
    assert config.algorithm_class.__name__ == "Mine"
    assert (config.algorithm.boldness, config.algorithm.gamma) == (2.0, 0.5)
    assert (config.env.id, config.env.num_envs) == ("Acrobot-v1", 3)
    assert config.network.activation == "tanh"
    assert read_config([], base=config.stored).resolve() == config


def test_keys_left_over_from_another_algorithm_are_explained(from_text):
    text = "algorithm: {class_path: 'mine.py:Mine', boldness: 2}"
    with pytest.raises(InputError, match=r"my\.yaml: algorithm\.boldness is inherited .* ppo has"):
        from_text(text, "algorithm.name=ppo")


def test_secrets_stay_out_of_the_stored_config(from_text, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    text = r"""
        algorithm: {lr: 3e-4}
        env:
          kwargs: {token: '${oc.env:TOKEN}', shell: '\${HOME}'}
          wrappers: {class_path: a.B, init_args: '${env.kwargs}'}
        tracking:
          run_name: ${env.kwargs.token}-${algorithm.lr}-${seed}
    """
    config = from_text(text)
    assert config.tracking.run_name == "hunter2-3e-4-0"
    assert config.env.wrappers[0].init_args == {"token": "hunter2", "shell": "${HOME}"}
    assert "hunter2" not in to_yaml(config.stored)
    assert read_config([], base=config.stored).resolve() == config
    assert from_text(to_yaml(config.stored)) == config


@pytest.mark.parametrize(
    "text",
    [
        "${oc.select:env.kwargs.login.token}",
        "${oc.select:env.kwargs.login}",
        "${oc.dict.values:env.kwargs.login}",
        "${env.kwargs.login.${env.kwargs.field}}",
        "to ${env.kwargs.decoded.0}",
    ],
)
def test_a_secret_reached_through_a_resolver_is_not_stored(from_text, monkeypatch, text):
    monkeypatch.setenv("TOKEN", "hunter2")
    kwargs = "login: {token: '${oc.env:TOKEN}'}, decoded: '${oc.create:[${oc.env:TOKEN}]}'"
    config = from_text(f"env.kwargs: {{it: '{text}', field: token, {kwargs}}}")
    assert "hunter2" in str(config.env.kwargs["it"])
    assert "hunter2" not in to_yaml(config.stored)
    assert read_config([], base=config.stored).resolve() == config


def test_classes_and_functions_can_be_given_from_python():
    class Local(PPO):
        pass

    config = read_config([SMALLEST, {"algorithm": Local}]).resolve()
    assert config.algorithm_class is Local
    assert config.stored["algorithm"]["class_path"].endswith("<locals>.Local")


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'ppo/cartpole'"):
        read_config(["ppo/cartpol"])


@pytest.mark.parametrize("preset", list_presets())
def test_a_preset_is_described_and_its_printed_config_means_the_same(preset, tmp_path):
    config = read_config([preset]).resolve()
    (tmp_path / "printed.yaml").write_text(to_yaml(config.stored), encoding="utf-8")
    assert list_presets()[preset]
    assert read_config([tmp_path / "printed.yaml"]).resolve() == config
