"""What the README and docs/ name exists: commands, presets, keys, Python names, files and links.

Nothing trains here. test_docs.py and test_tutorial.py run the longer examples.
"""

import ast
import contextlib
import functools
import inspect
import io
import pkgutil
import re
import shlex
from pathlib import Path

import gymnasium as gym
import pytest

import lightning_rl
from lightning_rl import InputError, cli
from lightning_rl.algorithms import PPO
from lightning_rl.algorithms.registry import class_names
from lightning_rl.config import list_presets, read_config

pytestmark = pytest.mark.quick

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALGORITHMS = sorted(class_names().values())
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
COMMAND = re.compile(r"(?:^|\s)(?:lightning-rl|scripts/run|-m lightning_rl) (.*)")
KEY = re.compile(
    r"(?<![\w./-])((?:algorithm|network|env|eval|checkpoint|tracking|trainer|dataset)(?:\.\w+)+)"
    r"(?=$|[=: ])"
)
# For an example that leaves the algorithm or the env to the reader.
ANY_RUN = {"env": "CartPole-v1"}


def blocks(text, language):
    return [code for kind, code in BLOCK.findall(text) if kind == language]


def spans(text):
    """The inline code."""
    return [code.replace("\n", " ") for _, code in re.findall(r"(?s)(`+)(.+?)\1", prose(text))]


def prose(text):
    return BLOCK.sub("", text)


def shell_lines(text):
    return "".join(blocks(text, "sh")).replace("\\\n", " ").splitlines() + spans(text)


def config_errors(sources, overrides=()):
    """What each algorithm says to this config. An algorithm that the config names wins."""
    for name in ALGORITHMS:
        try:
            read_config([ANY_RUN | {"algorithm": name}, *sources], overrides).resolve()
            yield ""
        except InputError as error:
            yield str(error)


def refusal(sources, overrides=()):
    errors = []
    for error in config_errors(sources, overrides):
        if not error:
            return []
        errors.append(error)
    return errors[:1]


def save_files(text):
    """Save the blocks that have a name, in a first-line comment or as "Save this as `name`"."""
    for found in BLOCK.finditer(text):
        name = re.match(r"# (\S+\.(?:py|yaml))\n", found[2]) or re.search(
            r"Save this as\s`(\S+)`[^`]*\Z", text[: found.start()]
        )
        if name:
            Path(name[1]).write_text(found[2], "utf-8")


def bad_commands(text):
    save_files(text)
    for found in filter(None, map(COMMAND.search, shell_lines(text))):
        words = shlex.split(re.sub(r"\$SLURM\w+", "1", found[1]), comments=True)
        try:
            args = cli._parse([word for word in words if word != "$@"])
        except SystemExit as stop:
            yield from [found[1]] if stop.code else []
            continue
        configs = getattr(args, "config", [])
        for name in configs:
            if name.endswith(".yaml"):  # the reader's own
                Path(name).exists() or Path(name).write_text("seed: 0")
        axes = [*getattr(args, "grid", []), *getattr(args, "search", [])]
        yield from (axis for axis in axes if not is_key(axis.partition("=")[0]))
        for sources in [[name] for name in configs] if words[0] == "sweep" else [configs]:
            yield from refusal(sources, args.overrides)


def bad_yaml(text):
    save_files(text)
    for code in blocks(text, "yaml"):
        Path("block.yaml").write_text(code, "utf-8")
        yield from refusal(["block.yaml"])


@functools.cache
def is_key(key):
    return any("unknown key" not in error for error in config_errors([], [f"{key}=1"]))


@functools.cache
def attributes():
    """Python names that look like keys, such as `env.step`."""
    return {"algorithm": dir(PPO(env="CartPole-v1")), "env": dir(gym.Env)}


def bad_keys(text):
    for key in KEY.findall("\n".join(f"{span} " for span in spans(text))):
        section, _, name = key.partition(".")
        if not (name == "py" or name in attributes().get(section, ()) or is_key(key)):
            yield key


def bad_presets(text):
    presets = {*list_presets(), "pico/shipped"}
    pattern = rf"(?<![\w/])(?:{'|'.join(ALGORITHMS)})/\w+(?![\w./])"
    return (name for name in re.findall(pattern, text) if name not in presets)


@functools.cache
def help_text():
    commands = [found.name for found in pkgutil.iter_modules(cli.__path__) if found.name[0] != "_"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for words in [[], *([name] for name in commands)]:
            with pytest.raises(SystemExit):
                cli.main([*words, "--help"])
    return printed.getvalue()


def flags(text):
    return set(re.findall(r"(?<![\w-])--\w[\w-]*", text))


def bad_flags(text):
    """A script's flags are in its source. A lone flag is also the CLI's, or in a shell block."""
    known = flags(help_text()) | flags("".join(blocks(text, "sh")))
    for line in shell_lines(text):
        script = re.search(r"scripts/\S+\.py", line)
        if script and (ROOT / script[0]).exists():
            own = flags((ROOT / script[0]).read_text("utf-8"))
            yield from flags(line) - own
            known |= own
    yield from flags(" ".join(span for span in spans(text) if span.startswith("--"))) - known


def bad_files(text):
    for name in re.findall(r"(?<![\w/.])(?!path/)\w+/[\w/]+\.py\b", text):
        if not ((ROOT / name).exists() or (ROOT / "lightning_rl" / name).exists()):
            yield name


@functools.cache
def run_tags():
    source = "".join(file.read_text("utf-8") for file in ROOT.glob("lightning_rl/**/*.py"))
    return re.findall(r'"(lightning_rl\.\w+)"', source)


def bad_names(text):
    """Dotted names under the package, except a run's tags."""
    for name in set(re.findall(r"(?<![\w/])lightning_rl(?:[.:]\w+)+", text)):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            yield from [] if name in run_tags() else [name]


def bad_python(text):
    """Imports from the package work, and calls of what they import fit its signature."""
    names = {"lightning_rl": lightning_rl}
    for node in ast.walk(ast.parse("\n".join(blocks(text, "python")))):
        try:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lightning_rl"):
                exec(ast.unparse(node), names)
            elif isinstance(node, ast.Call) and re.fullmatch(r"[\w.]+", ast.unparse(node.func)):
                first, *rest = ast.unparse(node.func).split(".")
                if first in names:
                    function = functools.reduce(getattr, rest, names[first])
                    keywords = {each.arg: None for each in node.keywords if each.arg}
                    inspect.signature(function).bind_partial(*node.args, **keywords)
        except (ImportError, AttributeError, TypeError) as error:
            yield f"{ast.unparse(node)}: {error}"


def links(page):
    """Each local link's file and anchor."""
    found = re.findall(
        r'(?:\]\(|src=")(?!http)([^)#\s"]*)#?([^)\s"]*)[)"]', page.read_text("utf-8")
    )
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


MISTAKES = [
    (bad_commands, "```sh\nlightning-rl evaluate --checkpoint a --episode 3\n```"),
    (bad_commands, "`scripts/run fit --config ppo/cartpole algorithm.tau=1`"),
    (bad_commands, "`lightning-rl sweep --config ppo/cartpole --grid algorithm.rate=1,2`"),
    (bad_yaml, "```yaml\nnetwork: {kind: lstn}\n```"),
    (bad_keys, "`algorithm.federation.client=3`"),
    (bad_presets, "`ppo/cart_pole`"),
    (bad_flags, "`--no-pruning`"),
    (bad_flags, "`python scripts/benchmarks/presets.py --seed-list 1`"),
    (bad_files, "`core/looop.py`"),
    (bad_names, "`lightning_rl.nn.sgld.Nothing`"),
    (bad_python, "```python\nfrom lightning_rl.mapf import nothing\n```"),
    (bad_python, "```python\nlightning_rl.evaluate(agent, n_episodes=5)\n```"),
]


@pytest.mark.parametrize(("check", "text"), MISTAKES)
def test_a_mistake_is_found(check, text):
    assert list(check(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_everything_that_a_page_names_exists(page):
    text = page.read_text("utf-8")
    assert [each for check in dict(MISTAKES) for each in check(text)] == []
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


def test_the_readme_or_a_sections_first_page_links_to_every_page():
    indexes = PAGES[0], *(ROOT / f"docs/{name}.md" for name in ("results", "reference", "api"))
    linked = {file for page in indexes for file, _ in links(page)}
    assert set(PAGES[1:]) <= linked
