"""From YAML files, presets and overrides to a checked `Config`.

Reading is kept apart from resolving so that a syntax error is reported without importing torch.
"""

from lightning_rl.config.resolving import Config
from lightning_rl.config.sources import Source, list_presets, read_config
from lightning_rl.config.yaml_text import to_yaml

__all__ = ["Config", "Source", "list_presets", "read_config", "to_yaml"]
