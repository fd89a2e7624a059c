"""A run's name and tags."""

import re
import secrets
from dataclasses import replace
from pathlib import PurePath

from lightning_rl.config import Config
from lightning_rl.config.merging import STORED
from lightning_rl.schema.flat import flatten, redacted, short_value
from lightning_rl.schema.masking import is_masked, is_reference, shown
from lightning_rl.tracking import TrackingConfig

_NOT_SHOWN = re.compile(
    r"(seed|threads|algorithm\.(name|class_path)|env\.id)$|(tracking|checkpoint|trainer)\."
)
_MOST_SETTINGS = 3


def recorded_tracking(config: Config) -> TrackingConfig:
    """The `tracking` section, in which a name or a tag shows no secret variable's value."""
    tracking, stored = config.tracking, config.stored["tracking"]
    texts = stored["tags"]  # or one reference for them all
    tags = {
        key: shown(value, texts if is_reference(texts) else texts.get(key))
        for key, value in tracking.tags.items()
    }
    return replace(tracking, run_name=shown(tracking.run_name, stored["run_name"]), tags=tags)


def default_run_name(config: Config) -> str:
    """The algorithm, env and seed; the last file, the last settings laid over it; a random end."""
    env = re.split("[/:]", config.env.name)[-1]
    if "${" in str(config.stored["env"]["id"]):  # a variable's value is not for the store
        env = "env"
    words = [f"{config.algorithm_class.__name__.lower()}-{env}-seed{config.seed}"]
    layers = config.layers
    files = [x for x in layers.sources if x and not _is_override(x) and x != STORED]
    words += [PurePath(name).stem for name in files[-1:]]
    named = flatten(redacted(layers.values))
    settings = {
        key: value
        for key, value in flatten(redacted(config.stored)).items()
        if key in named or (_without_kind(key) in named and value != "null")
        if not _NOT_SHOWN.match(key) and not is_masked(value)
    }
    given = [key for key in settings if layers.source_of(key) not in files]
    order = {source: number for number, source in enumerate(layers.sources)}
    given.sort(key=lambda key: (order.get(layers.source_of(key), 0), _is_varied(key)))
    for key in given[-_MOST_SETTINGS:]:
        name = _without_kind(key).rpartition(".")[2]
        words.append(f"{'eval.' * key.startswith('eval.')}{name}={short_value(settings[key])}")
    return " ".join([*words, secrets.token_hex(2)])


def _without_kind(key: str) -> str:
    """`algorithm.bonus` for `algorithm.bonus.name`, as its shorthand is spelt."""
    return re.sub(r"(?<!kwargs)\.(name|class_path)$", "", key)


def _is_override(source: str) -> bool:
    return source.startswith("override ")


def _is_varied(key: str) -> bool:
    """Whether experiments usually vary this key, which makes it worth a place in the name."""
    return key.startswith(("algorithm.", "network.", "env.kwargs."))
