"""How large a config may be. A few lines of aliases or references can stand for gigabytes."""

MAX_FILE_BYTES = 256 * 1024
MAX_FILES = 32
MAX_DEPTH = 32
MAX_VALUES = 10_000
MAX_INTERPOLATED_CHARACTERS = 20_000
