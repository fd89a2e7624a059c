"""The `dataset` section of a config."""

from dataclasses import dataclass
from typing import Any

from lightning_rl.errors import SettingError
from lightning_rl.schema.convert import convert

KEY = "dataset.path"


@dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    path: str
    """A Minari dataset's folder, or the id of one in Minari's local store."""

    @classmethod
    def from_shorthand(cls, value: Any) -> "DatasetConfig":
        return cls(path=convert(str, value, KEY))

    def error(self, problem: str) -> SettingError:
        return SettingError(KEY, f"the dataset {self.path} {problem}")
