"""The configs that ship with the package, named `<algorithm>/<task>`."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def preset_files() -> dict[str, Path]:
    """Each preset's file: inside the package in a wheel, beside it in a clone."""
    folder = _PACKAGE / "configs"
    if not folder.is_dir():
        folder = _PACKAGE.parent / "configs"
    return {f"{file.parent.name}/{file.stem}": file for file in sorted(folder.glob("*/*.yaml"))}


def list_presets() -> dict[str, str]:
    """Each preset's name and description, which is the first comment line of its file."""
    return {name: _first_comment(file) for name, file in preset_files().items()}


def _first_comment(file: Path) -> str:
    lines = file.read_text(encoding="utf-8").splitlines()
    return next((line.lstrip("#").strip() for line in lines if line.startswith("#")), "")
