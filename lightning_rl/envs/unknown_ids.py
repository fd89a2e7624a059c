"""What to tell a user whose `env.id` is not registered.

Most third-party envs are registered when their package is imported. To name that package, this
reads the source of the installed ones as text. It imports none of them.
"""

import difflib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import gymnasium as gym

_ALREADY_IMPORTED = {"gym", "gymnasium", "lightning_rl"}
_FILLER_WORDS = {"env", "envs", "gym", "gymnasium"}  # in a package's name
_REGISTERED_ID = re.compile(r"""(?:\bid\s*=|register\w*\()\s*["']([\w/.:-]+)["']""")
_VERSIONED_ID = re.compile(r"""["']([\w/.-]+-v\d+)["']""")
_LEAST_SIMILARITY, _MOST_MISSING_LETTERS = 0.8, 2  # of a misspelling


def hint_for(name: str) -> str:
    """The end of the message "unknown env.id 'name'"."""
    newest = _newest_versions(gym.registry)
    same_name = newest.get(_unversioned(name))
    if same_name:
        return f" (use '{same_name}')"
    related: list[str] = []
    modules: dict[str, str] = {}  # what to import for each id
    for package, is_namesake in _candidate_packages(name):
        sources = dict(_registering_sources(package))
        for module, text in sources.items():
            ids = _REGISTERED_ID.findall(text) + _VERSIONED_ID.findall(text) * is_namesake
            modules = dict.fromkeys(ids, _shortest_import(module, sources)) | modules
        if name in modules:
            return f" (use '{modules[name]}:{name}', which first imports its package)"
        if (
            is_namesake
            and package not in sys.modules
            and any("gym" in text for text in sources.values())
        ):
            related.append(package)
    theirs = _newest_versions(modules)
    if _unversioned(name) in theirs:
        known = theirs[_unversioned(name)]
        return f" (use '{modules[known]}:{known}', which first imports its package)"
    if related:  # whose ids may be made in a loop
        return f"; if the package {related[0]} registers it, use '{related[0]}:{name}'"
    nearest = _with_namespace(name, newest) or _misspelt(name, newest)
    if nearest:
        return f" (did you mean '{nearest}'?)"
    return f"; if another package registers it, install that and use 'PACKAGE:{name}'"


def _unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name.lower())


def _newest_versions(ids: Iterable[str]) -> dict[str, str]:
    """The newest id of each env, by its name in lower case and without a version."""
    by_version = sorted(ids, key=lambda id: (len(id), id))
    return {_unversioned(id): id for id in by_version}


def _with_namespace(name: str, newest: dict[str, str]) -> str | None:
    return next((id for key, id in newest.items() if key.endswith(f"/{_unversioned(name)}")), None)


def _misspelt(name: str, newest: dict[str, str]) -> str | None:
    """An id within a typing error of `name`. One with a further word is another env."""
    wanted = _unversioned(name)
    alike = [key for key in newest if abs(len(key) - len(wanted)) <= _MOST_MISSING_LETTERS]
    nearest = difflib.get_close_matches(wanted, alike, 1, _LEAST_SIMILARITY)
    return newest[nearest[0]] if nearest else None


def _candidate_packages(name: str) -> Iterator[tuple[str, bool]]:
    """Packages that are named like the id, and then the others that depend on Gymnasium."""
    importable = {x.name for x in pkgutil.iter_modules() if x.ispkg}
    dependents = set(_gymnasium_dependents())
    namesakes = {x for x in importable | dependents if _is_named_like(x, name)}
    for package in [*sorted(namesakes), *sorted(dependents - namesakes)]:
        if package not in _ALREADY_IMPORTED and package.isidentifier():
            yield package, package in namesakes


def _is_named_like(package: str, name: str) -> bool:
    """As `highway_env` is like `highway-fast-v0`, and `panda_gym` like `PandaReach-v3`."""
    stem = "".join(word for word in package.lower().split("_") if word not in _FILLER_WORDS)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    words = [word.lower() for word in words if word.lower() not in _FILLER_WORDS]
    return any(stem == "".join(words[:count]) for count in range(1, len(words) + 1))


def _gymnasium_dependents() -> Iterator[str]:
    for distribution in metadata.distributions():
        if any(re.match(r"(?i)gymnasium(?![\w-])", x) for x in distribution.requires or ()):
            yield from (distribution.read_text("top_level.txt") or "").split()
            files = (x.parts for x in distribution.files or ())
            yield from (parts[0] for parts in files if parts[1:] == ("__init__.py",))
            # An editable install may list no file of its package.
            yield re.sub(r"[-.]", "_", distribution.name.lower())


def _registering_sources(package: str) -> Iterator[tuple[str, str]]:
    """The name and text of each of its modules that speaks of registering, the outermost first."""
    try:
        spec = importlib.util.find_spec(package)  # which imports nothing for a top-level name
    except (ImportError, ValueError):
        return
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        for file in sorted(folder.rglob("*.py"), key=lambda x: (len(x.parts), x)):
            parts = [package, *file.relative_to(folder).with_suffix("").parts]
            try:
                text = file.read_text("utf-8", "replace")
            except OSError:
                continue
            if re.search(r"(?i)regist(er|ration)", text) and not {"test", "tests"} & {*parts}:
                yield ".".join(parts).removesuffix(".__init__"), text


def _shortest_import(module: str, sources: dict[str, str]) -> str:
    """The package alone, if its `__init__` seems to register envs. `module` would import both."""
    package = module.partition(".")[0]
    return package if package in sources else module
