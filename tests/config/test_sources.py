"""Files, overrides and interpolation, up to the point where the settings' types are needed."""

import subprocess
import sys
import time
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.config import read_config, to_yaml, yaml_text
from lightning_rl.config.interpolation import Interpolation
from lightning_rl.errors import InputError
from lightning_rl.schema.convert import convert

CLEAN = "seed: 3\nenv:\n  id: Café-v0  # a comment\n  kwargs: {g: 9.5}\n"
MEANING = {"seed": 3, "env": {"id": "Café-v0", "kwargs": {"g": 9.5}}}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(text, name="my.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    return write


def meaning(sources=(), overrides=()):
    values = read_config(sources, overrides).layers.values
    return convert(Any, Interpolation(values, {}).result, "")


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("seed: ", "seed:\t"),
        f"---\n{CLEAN}---\n",
        f"{CLEAN}eval:\n  # episodes: 3\n",
        "seed: 3\nenv: Café-v0\nenv.kwargs.g: 9.5",
        '{"seed": 3, "env": {"id": "Caf\\u00e9-v0", "kwargs": {"g": 9.5}}}',
    ],
)
def test_ways_of_saving_a_file_mean_the_same(write, data):
    assert meaning([write(data)]) == MEANING


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("env:\n  id: a\n  id: b\n", "line 3: duplicate key 'env.id'"),
        ("env:\n\tid: a\n", "line 2 is indented with a tab"),
        ("env:\n\xa0\xa0id: a\n", "line 2 has a no-break space"),
        ("seed:\xa01\n", "line 1 has a no-break space"),
        ("seed: 1\n---\nseed: 2\n", "several YAML documents"),
        ("# nothing\n", "empty"),
        ("- seed\n", "must be a mapping"),
        ("seed=1\n", "must be a mapping"),
        ("algorithm: {lr: 0,001}\n", "'algorithm.001' has no value; inside {...} a comma"),
        ("env: {id: ${oc.env:ID}}\n", "put ${...} in quotes"),
        ("network:\n  hidden: [64,\nseed: 1\n", "from line 2"),
        ("seed: !!python/object/apply:os.getpid []\n", "'seed' has the tag"),
        ("env: &a [*a]\n", "recursive node"),
        ("env: *a\n", "line 1: invalid YAML: found undefined alias"),
        (CLEAN.encode("latin-1"), "line 3 is not UTF-8 text"),
        (b"seed: \x01\n", "not YAML text"),
        ("extends: nowhere.yaml\n", "no file or preset 'nowhere.yaml'"),
        ("extends: {a: b}\n", "extends must be a file"),
    ],
)
def test_a_broken_file_is_refused_by_name_with_the_cause(write, data, message):
    with pytest.raises(InputError, match=r"^my\.yaml: ") as error:
        read_config([write(data)])
    assert message in str(error.value)


def doubling(line):
    return "".join(line.format(this=i + 1, last=i) + "\n" for i in range(30))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * 300_000, "256 KiB"),
        ("a: " + "[" * 40 + "]" * 40, "32 deep"),
        ("a: " + "[" * 100_000, "32 deep|nesting depth"),
        ("a0: &a0 1\n" + doubling("a{this}: &a{this} [*a{last}, *a{last}]"), "10000 values"),
        ("a0: [1]\n" + doubling("a{this}: ['${{a{last}}}', '${{a{last}}}']"), "10000 values"),
        ("a0: x\n" + doubling("a{this}: ${{a{last}}}${{a{last}}}"), "20000 characters"),
        ("a0: x\n" + doubling("a{this}: " + "${{oc.select:a{last}}}" * 2), "20000 characters"),
        ("a: ${oc.select:b}\nb: ${oc.select:a}\n", "a -> b -> a"),
        ("a: ${b}\nb: ${a}\n", "a -> b -> a"),
        ("a: {b: '${a}'}\n", "refers to itself"),
        (
            "a0: &a0 {x: 1}\n"
            + doubling("a{this}: &a{this} {{<<: [*a{last}, *a{last}]}}")
            + "b: ${b}",
            "b -> b",
        ),
        ("a: " + "${x:" * 2000 + "}" * 2000, "cannot be resolved"),
        ("extends: my.yaml\n", "cycle: my.yaml -> my.yaml"),
    ],
    ids=lambda value: value[:14],
)
def test_a_config_beyond_the_limits_is_refused_quickly(write, text, limit):
    start = time.process_time()
    with pytest.raises(InputError, match=limit):
        meaning([write(text)])
    assert time.process_time() - start < 3


def test_files_that_each_extend_the_next_twice_are_refused(write):
    for i in range(30):
        write(f"extends: [{i + 1}.yaml, {i + 1}.yaml]", f"{i}.yaml")
    write("seed: 1", "30.yaml")
    with pytest.raises(InputError, match="at most 32 files"):
        read_config(["0.yaml"])


def test_extends_is_relative_to_the_file_and_later_sources_win(write):
    write("seed: 1\nthreads: 1\ntotal_steps: 1\nenv: A-v0", "sub/base.yaml")
    child = write("extends: base.yaml\nthreads: 2\nseed: 2\nenv: {num_envs: 4}", "sub/child.yaml")
    layers = read_config([child], ["seed=3"]).layers
    expected = {"seed": 3, "threads": 2, "total_steps": 1, "env": {"id": "A-v0", "num_envs": 4}}
    assert meaning([child], ["seed=3"]) == expected
    sources = [layers.source_of(key) for key in ("env.id", "threads", "seed", "env.kwargs")]
    assert sources == ["sub/base.yaml", "sub/child.yaml", "override 'seed=3'", ""]


def test_a_misspelt_file_gets_a_suggestion(write):
    write("seed: 1", "lander.yaml")
    with pytest.raises(InputError, match=r"did you mean 'lander\.yaml'"):
        read_config(["lander.yml"])


@pytest.mark.parametrize("override", [["a.b=-1"], ["--a.b", "-1"], ["--a.b=-1"], ["a={b: -1}"]])
def test_the_forms_of_an_override_agree(override):
    assert meaning([{"a": {"c": 2}}], override) == {"a": {"b": -1, "c": 2}}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (["seed"], "write seed=VALUE"),
        (["seed", "1"], "write seed=VALUE"),
        (["--seed", "--threads", "1"], "'--seed' has no value"),
        (["=1"], "is not a key"),
        (["a..b=1"], "is not a key"),
        (["a.b.2=1"], "the list a.b has 2 items"),
        (["a.c.0=1"], "the list a.c is not set"),
        (["a.b=[1,"], "invalid YAML"),
        (["tracking=null"], "tracking is a section"),
    ],
)
def test_a_broken_override_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        read_config([{"a": {"b": [1, 2]}}], override)


def test_an_override_is_not_cut_at_yaml_punctuation():
    assert meaning([], ["name=try #2: lr=0.1, *new*"]) == {"name": "try #2: lr=0.1, *new*"}


def test_an_override_changes_one_list_item_and_not_its_alias_or_its_source(write):
    source = {"c": [{"x": 1, "y": 2}]}
    values = meaning([write("a: &a [1, 2]\nb: *a"), source], ["a.0=5", "a[1]=6", "c.0.x=3"])
    assert values == {"a": [5, 6], "b": [1, 2], "c": [{"x": 3, "y": 2}]}
    assert source == {"c": [{"x": 1, "y": 2}]}


def test_merge_keys_give_way_to_a_mappings_own(write):
    assert meaning([write("a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}")])["b"] == {"x": 1, "y": 2}


def test_an_empty_mapping_clears_inherited_entries():
    assert meaning([MEANING], ["env.kwargs={}"])["env"] == {"id": "Café-v0", "kwargs": {}}


def test_init_args_join_their_class_and_leave_with_it():
    joined = ["a.part=m.A", "a.part.init_args.x=1"]
    assert meaning([], joined)["a"]["part"] == {"class_path": "m.A", "init_args": {"x": 1}}
    assert meaning([], [*joined, "a.part.class_path=m.B"])["a"]["part"] == {"class_path": "m.B"}
    assert meaning([], [joined[1], "a.part.class_path=m.A"]) == meaning([], joined)


def test_a_later_key_joins_the_kind_of_a_readout():
    network = meaning([], ["network.readout=leaky", "network.readout.beta=1"])["network"]
    assert network["readout"] == {"kind": "leaky", "beta": 1}


def test_references_and_environment_variables(write, monkeypatch):
    monkeypatch.setenv("SIZE", "12")
    monkeypatch.delenv("UNSET", raising=False)
    text = r"""
        a: {x: 1.10, y: '${.x}', list: [7, 8]}
        copy: ${a}
        name: v${a.x}-${copy.list[1]}
        size: ${oc.env:SIZE}
        fallback: ${oc.env:UNSET,${size}}
        escaped: \${a.x}
    """
    a = {"x": 1.1, "y": 1.1, "list": [7, 8]}
    others = {"name": "v1.10-8", "size": 12, "fallback": 12, "escaped": "${a.x}"}
    assert meaning([write(text)]) == {"a": a, "copy": a} | others


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${oc.select:a.x}", 1),
        ("${oc.select:a.name}", "007"),
        ("${oc.select:a.nothing,${a.x}}", 1),
        ("${oc.select:.sibling}", 5),
        ("${oc.dict.keys:a}", ["x", "name"]),
        ("${oc.dict.values:a}", [1, "007"]),
        ("${oc.decode:${oc.env:WIDTHS}}", [8, 16]),
        ("${oc.create:{k: ${a.x}}}", {"k": 1}),
        ("${oc.coerce:float,${oc.select:a.x}}", 1.0),
        ("${a.${oc.env:KEY}}", 1),
    ],
)
def test_omegaconfs_resolvers_see_the_whole_config(write, monkeypatch, text, expected):
    monkeypatch.setenv("WIDTHS", "[8, 16]")
    monkeypatch.setenv("KEY", "x")
    file = write(f"copy: ${{b.it}}\na: {{x: 1, name: '007'}}\nb: {{sibling: 5, it: '{text}'}}")
    values = meaning([file])
    assert repr(values["b"]["it"]) == repr(values["copy"]) == repr(expected)


@pytest.mark.parametrize("path", ["a, b", "it's", "C:\\", "1.10"])
@pytest.mark.parametrize("text", ["${oc.env:UNSET,${path}}/x", "${path}${oc.env:UNSET,/x}"])
def test_a_reference_beside_a_variable_keeps_its_punctuation_when_stored(monkeypatch, path, text):
    monkeypatch.delenv("UNSET", raising=False)
    interpolation = Interpolation({"path": path, "file": text}, {})
    stored = interpolation.storable(interpolation.result, interpolation.result)
    assert interpolation.result["file"] == meaning([stored])["file"] == f"{path}/x"


@pytest.mark.parametrize("text", ["see ${a}", "see ${oc.select:a}"])
def test_a_mapping_inside_text_is_refused(text):
    with pytest.raises(InputError, match=r"b puts .* inside text"):
        meaning([{"a": {"x": 1}, "b": text}])


@pytest.mark.parametrize("text", ["${oc.coerce:trap.Kind,1}", "${oc.decode:${oc.env:CALL}}"])
def test_no_resolver_imports_a_module(write, monkeypatch, tmp_path, text):
    write("open('imported', 'w').close()", "trap.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CALL", "${oc.coerce:trap.Kind,1}")
    with pytest.raises(InputError, match=r"oc\.coerce to 'trap\.Kind' would run code"):
        meaning([{"a": text}])
    assert not (tmp_path / "imported").exists()


def test_a_key_of_any_type_is_merged_and_an_object_is_not_copied():
    own = object()
    values = meaning([{"a": {1: {"x": own}, (2, 3): 0}, "b": "${a}"}], ["a.1.y=4"])
    assert values["a"] == values["b"] == {1: {"x": own, "y": 4}, (2, 3): 0}


def test_a_syntax_error_answers_without_torch(write):
    script = (
        "import sys\nfrom lightning_rl.config import read_config\n"
        "try: read_config(sys.argv[1:])\n"
        "except ValueError as error: print(error, 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", f"import sys; sys.path += {sys.path}\n{script}", write("a: [")]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output.startswith("my.yaml: line 2: invalid YAML")
    assert output.endswith("False\n")


TRICKY = ["1e6", "010", "0,5", "nO", "None", "???", "${a}", "\\", "${oc.env:X}", "${", "}", ": "]
texts = st.lists(st.sampled_from(TRICKY) | st.text(max_size=3), max_size=3).map("".join)
trees = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(trees)
def test_a_stored_value_comes_back_unchanged_through_yaml(value):
    printed = yaml_text.load(to_yaml(Interpolation({}, {}).storable({"a": value}, {})))
    assert meaning([printed]) == {"a": value}


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from([*TRICKY, *"[]{},'\"&*!?-|\n\t #a", "<<", "---"]), max_size=9))
def test_any_text_is_read_or_refused_with_a_message(pieces):
    try:
        outcome = meaning([{"a": yaml_text.load("".join(pieces))}]).keys()
    except InputError as error:
        outcome = str(error)
    assert outcome
