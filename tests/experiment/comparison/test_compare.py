import argparse
import csv
import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_rl.cli import compare as command
from lightning_rl.config import read_config
from lightning_rl.errors import InputError
from lightning_rl.experiment.comparison import Question, compare, figures, latex, tables
from lightning_rl.experiment.comparison.analysis import ALL_TASKS
from lightning_rl.schema.flat import flatten
from lightning_rl.tracking import open_client, record, store

METRIC = "eval/return_mean"


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Add a run whose points lie 100 steps and 2 seconds apart, unless `points` says otherwise."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    client = open_client(None)
    from mlflow.entities import Metric, Param

    experiment = store.experiment_id(client, "study")
    made = []

    def add(values, params=None, *, points=None, status="FINISHED", name="run", tags=None):
        start = 1000 + len(made)
        made.append(client.create_run(experiment, start, tags, name).info.run_id)
        points = points or [(100 * n, start + 2000 * n) for n in range(1, len(values) + 1)]
        metrics = [Metric(METRIC, v, t, step) for v, (step, t) in zip(values, points, strict=True)]
        params = {"env.id": "A-v0", "seed": len(made), "tracking.run_name": len(made)} | (
            params or {}
        )
        client.log_batch(made[-1], metrics, [Param(k, str(v)) for k, v in params.items()])
        client.set_terminated(made[-1], status)
        return made[-1]

    return add


def run_command(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(["--experiment", "study", *arguments]))


@pytest.mark.parametrize("tags", [{}, {"decided.env.is_vector": "true"}])
def test_only_a_vector_envs_episodes_depend_on_how_many_are_played_at_once(add, tags):
    for width in (1, 4):
        add([1], {"eval.seed": 0, "eval.episodes": 8, "eval.num_envs": width}, tags=tags)
    assert any("same episodes" in x for x in compare("study").warnings) == bool(tags)


def test_runs_are_grouped_by_what_differs_and_ranked(add, monkeypatch):
    monkeypatch.setattr(store, "PAGE_SIZE", 3)
    for score in (1, 2, 3, 4, 40):
        add([0, score], {"algorithm.lr": 0.1, "algorithm.gamma": 1})
        add([0, score + 2], {"algorithm.lr": 0.2, "algorithm.gamma": 1})
    found = compare("study")
    assert [(g.label, g.n, g.mean.value, g.median.value, g.iqm.value) for g in found.groups] == [
        ("algorithm.lr=0.2", 5, 12, 5, 5),
        ("algorithm.lr=0.1", 5, 10, 3, 3),
    ]
    (pair,) = found.pairs  # 3, 4, 5, 6 and 42 beat 2.5, 3.5, 4, 4 and 5 of the others
    assert (pair.group, pair.probability.value) == ("algorithm.lr=0.2", pytest.approx(19 / 25))
    assert (found.warnings, found.left_out) == ([], [])
    lower = compare("study", Question(lower_is_better=True)).pairs[0]
    assert (lower.group, lower.probability.value) == ("algorithm.lr=0.1", pytest.approx(19 / 25))
    assert len(compare("study", where="params.`algorithm.lr` = '0.1'").groups) == 1


def test_runs_that_cannot_count_are_named(add):
    older = add([9], {"seed": 0})
    add([1], {"seed": 0})
    reasons = {
        older: "same settings and seed",
        add([5], status="FAILED"): "failed",
        add([5], status="RUNNING"): "unfinished",
        add([5], status="KILLED"): "unfinished",
        add([5], tags={record.PRUNED_TAG: "100"}): "pruned",
        add([]): "did not log",
        add([1, math.nan]): "not finite",
        add([1, -math.inf]): "not finite",
    }
    add([5], tags={record.KIND_TAG: "sweep"})
    found = compare("study")
    assert [(group.n, group.mean.value) for group in found.groups] == [(1, 1)]
    assert {run.run_id for run in found.left_out} == set(reasons)
    assert all(reasons[run.run_id] in run.reason for run in found.left_out)
    text = tables.as_text(found.to_json())
    assert all(part in text for part in [*reasons, "Too few seeds"])


def test_different_envs_meet_only_as_normalised_scores(add):
    for env, scale in (("A-v0", 1), ("B-v0", 1000)):
        for name, score in (("x", 1), ("y", 0.5)):
            tuned = {"algorithm.name": name, "algorithm.lr": score / scale, "env.id": env}
            add([0, score * scale], tuned)
    assert [(g.task, g.label, g.mean.value) for g in compare("study").groups] == [
        ("A-v0", "algorithm.name=x", 1),
        ("A-v0", "algorithm.name=y", 0.5),
        ("B-v0", "algorithm.name=x", 1000),
        ("B-v0", "algorithm.name=y", 500),
        (ALL_TASKS, "algorithm.name=x", 1),
        (ALL_TASKS, "algorithm.name=y", 0.5),
    ]


def test_env_arguments_make_tasks_unless_they_are_what_is_compared(add):
    add([1], {"env.kwargs.size": 5})
    add([2], {"env.kwargs.size": 9})
    assert list(compare("study").curves) == ["A-v0 (env.kwargs.size=5)", "A-v0 (env.kwargs.size=9)"]
    assert list(compare("study", Question(group_by=["env.kwargs.size"])).curves) == ["A-v0"]


@pytest.mark.parametrize("key", ["env.reward", "eval.max_episode_steps", "eval.observation_noise"])
def test_returns_that_measure_different_things_are_not_ranked_against_each_other(add, key):
    add([1], {key: "a"})
    add([2], {key: "b"})
    assert compare("study").pairs == []
    (pair,) = compare("study", Question(group_by=[key])).pairs
    assert (pair.group, pair.other) == (f"{key}=b", f"{key}=a")


def test_labels_stay_short_and_never_pool_different_settings(add):
    for name, lr in (("x", 1), ("x", 2), ("y", 1)):
        add([1], {"algorithm.name": name, "lr": lr} | {f"{name}.option_{n}": n for n in range(9)})
    assert {group.label for group in compare("study").groups} == {
        "algorithm.name=x, lr=1",
        "algorithm.name=x, lr=2",
        "algorithm.name=y, lr=1",
    }
    pooled = compare("study", Question(group_by=["algorithm.name"]))
    assert "differ in more than their seed: lr" in pooled.warnings[-1]


def params_of(algorithm, **sections):
    config = read_config([{"algorithm": algorithm, "env": "A-v0"}, sections], ()).resolve()
    return {key: x for key, x in flatten(config.stored).items() if key != "seed"}


def test_a_label_names_everything_that_sets_its_group_apart(add):
    normalized = params_of(
        {"name": "ppo", "normalize_rewards": True}, network={"normalize_observations": True}
    )
    subclass = {key: x for key, x in normalized.items() if key != "algorithm.name"}
    add([3], params_of("ppo"))
    add([2], normalized)
    add([1], subclass | {"algorithm.class_path": "my.py:Mine", "algorithm.own_key": 1})
    both = "algorithm.normalize_rewards={0}, network.normalize_observations={0}"
    assert [group.label for group in compare("study").groups] == [
        "algorithm.name=ppo, " + both.format("auto"),
        "algorithm.name=ppo, " + both.format("true"),
        "algorithm.class_path=my.py:Mine, " + both.format("true"),
    ]


def test_an_algorithms_name_stands_for_its_defaults_and_for_nothing_else(add):
    add([2], params_of("ppo", total_steps=10))
    add([1], params_of({"name": "dqn", "n_step": 7}, total_steps=20))
    assert [group.label for group in compare("study").groups] == [
        "algorithm.name=ppo, total_steps=10",
        "algorithm.name=dqn, algorithm.n_step=7, total_steps=20",
    ]


def test_a_run_that_never_reaches_the_threshold_counts_against_its_group(add):
    for values in ([10, 0, 0], [0, 11, 20], [0, 0, 9]):
        add(values)
    (group,) = compare("study", Question(threshold=10)).groups
    steps = group.steps_to_threshold
    assert (group.reached, steps.low, steps.value, steps.high) == (2, 100, 200, None)
    assert group.seconds_to_threshold.value == 4
    assert compare("study", Question(threshold=15)).groups[0].steps_to_threshold.value is None
    assert compare("study", Question(score="best")).groups[0].mean.value == 13
    assert compare("study", Question(score="mean")).groups[0].mean.value == pytest.approx(50 / 9)


def test_a_resume_replaces_the_steps_it_repeats_and_its_pause_is_not_wall_time(add):
    first = [(100, 2000), (200, 3000), (300, 4000)]
    tags = {record.ATTEMPTS_TAG: "1000,900000", "resumed.lr": "2"}
    add([1, 2, 3, 20], {"lr": 1}, points=[*first, (200, 901_000)], tags=tags)
    ((curve,),) = compare("study").curves["A-v0"].values()
    assert (list(curve.steps), list(curve.values)) == ([100, 200], [1, 20])
    assert (list(curve.seconds), curve.params["lr"]) == ([1, 4], "2")


def test_a_band_follows_runs_that_logged_at_different_steps(add):
    add([0, 10], points=[(0, 2000), (1000, 3000)])
    add([0, 15, 30], points=[(0, 2000), (500, 3000), (1000, 4000)])
    grid, centre, low, high = figures.band(compare("study").curves["A-v0"]["all runs"], "steps")
    assert (low, centre, high) == tuple(pytest.approx(grid * slope) for slope in (0.01, 0.02, 0.03))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--experiment", "stduy"], "did you mean 'study'"),
        (["--metric", "eval/return"], f"did you mean '{METRIC}'"),
        (["--group-by", "sede"], "did you mean 'seed'"),
        (["--filter", "nonsense !"], "nonsense"),
        (["--filter", "params.seed = '77'"], "no run"),
        (["--threshold", "nan"], "finite"),
        (["--out", "report.docx"], "must end in"),
        (["--uri", "sqlite:///absent.db"], "no MLflow store"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(add, arguments, message):
    add([1])
    with pytest.raises(InputError, match=message):
        run_command(*arguments)


def test_every_output_is_written_and_logged_and_markup_stays_text(add):
    markup = "<img src=x onerror=\"document.title='hacked'\"><b>$\\bad{$</b>"
    for score in (1, 2, 3):
        add([0, score], {"env.id": "=1+1", "note": markup}, name=markup)
        add([0, score + 5], {"env.id": "=1+1", "note": "plain"})
    add([0], status="FAILED", name=f"</table>{markup}")
    result = run_command(
        "--out", "out/r.html", "--csv", "t.csv", "--figures", "f", "--threshold", "3"
    )

    assert json.loads(json.dumps(result, allow_nan=False))["groups"][0]["mean"]["value"] == 7
    assert "never" in command.describe(result)
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert [(row["task"], float(row["mean"])) for row in rows] == [("'=1+1", 7), ("'=1+1", 2)]
    assert len(list(Path("f").iterdir())) == 9
    logged = {file.path for file in open_client(None).list_artifacts(result["run_id"])}
    assert logged >= {"report.html", "report.json", "report.csv", "report.tex"}
    assert len(compare("study").left_out) == 1  # the report's own run is not one to compare

    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("the rest needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-quic", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=browser, args=flags)
        page = browser.new_page(bypass_csp=True)  # the escaping must hold on its own
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("out/r.html").resolve().as_uri(), timeout=120_000)
        assert page.title() == f"study: {METRIC}"
        assert f"</table>{markup}" in page.inner_text("body")
        assert page.locator("b").count() == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 3
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        browser.close()


def test_it_says_when_episodes_differ_and_when_a_score_is_the_best_of_many(add):
    for _ in range(5):
        add([1, 2], {"eval.episodes": 20, "eval.seed": 0})
    assert compare("study").warnings == []
    (warning,) = compare("study", Question(score="best")).warnings
    assert "best of up to 2 noisy points, so it is biased" in warning
    add([1, 2], {"eval.episodes": 20, "eval.seed": "null"})
    found = compare("study")
    assert [group.n for group in found.groups] == [6]
    assert "not scored on the same episodes" in found.warnings[0]
    for lr in range(4):
        add([1, 2], {"algorithm.lr": lr})
    assert "the first group is the best of 5" in compare("study").warnings[1]


def test_the_task_is_the_env_that_evaluation_played(add):
    add([1], {"env.kwargs.wind": 5, "eval.env.kwargs.wind": 20})
    add([2], {"env.kwargs.wind": 20})
    add([3], {"env.kwargs.wind": 0, "env.schedule.wind": "[[0, 0.0], [100, 20.0]]"})
    add([4], {"env.kwargs.wind": 5})
    tasks = [group.task for group in compare("study").groups if group.task.startswith("A-v0")]
    assert tasks == 3 * ["A-v0 (env.kwargs.wind=20)"] + ["A-v0 (env.kwargs.wind=5)"]


def test_runs_of_one_config_from_two_releases_are_one_group(add):
    keys = "network.normalize_observations", "algorithm.normalize_rewards"
    old = {"total_steps": 100, "algorithm.buffer_size": 10, keys[0]: "false"}
    new = old | dict.fromkeys(keys, "auto") | {"fast_path": "true", "init_from": "null"}
    add([1], old)
    add([1], new, tags={f"decided.{key}": "false" for key in keys})
    add([0], new, tags={f"decided.{key}": "true" for key in keys})
    assert [group.n for group in compare("study").groups] == [2, 1]


def test_groups_tasks_and_the_metric_take_the_users_names(add):
    for env, lr in (("A-v0", 0.001), ("B-v0", 0.002)):
        add([0, 2], {"env.id": env, "algorithm.lr": lr, "network.hidden": "[8, 8]"})
        add([0, 1], {"env.id": env, "algorithm.lr": 0.1, "network.hidden": "[8]"})
    names = {
        "algorithm.lr=1e-3, network.hidden=[8,8]": "Ours",
        "algorithm.lr=2e-3": "Ours",
        "algorithm.lr=0.1": "Baseline",
        "A-v0": "Maze",
        METRIC: "Return",
    }
    found = compare("study", Question(names=names))
    assert [(group.task, group.label) for group in found.groups] == [
        (task, label) for task in ("Maze", "B-v0", ALL_TASKS) for label in ("Ours", "Baseline")
    ]
    assert (found.pairs[0].group, found.pairs[0].other) == ("Ours", "Baseline")
    _, figure = next(figures._figures(found, "Maze", ["Ours", "Baseline"]))
    assert figure.axes[0].get_ylabel() == "Return (IQM)"
    assert [x.get_text() for x in figure.legends[0].texts] == ["Ours (n=1)", "Baseline (n=1)"]

    for names, message in [
        ({"algorithm.lr=0.3": "X"}, r"nothing to name for 'algorithm.lr=0.3'; the groups are '"),
        ({"env.id=A-v0": "X"}, "two groups would be named 'X'"),
        ({"algorithm.lr=0.1": "X", "algorithm.lr=1e-1, env.id=A-v0": "Y"}, "named twice"),
        ({"A-v0": "B-v0"}, "two tasks would be named"),
        ({"A-v0": " "}, "cannot be named"),
    ]:
        with pytest.raises(InputError, match=message):
            compare("study", Question(names=names, group_by=["network.hidden", "algorithm.lr"]))


def test_smoothing_changes_the_drawn_curve_and_no_score(add):
    add([0, 9, 0, 3, 6, 30])
    found = compare("study", Question(smooth=200, threshold=9))
    (group,) = found.groups
    assert (group.mean.value, group.steps_to_threshold.value) == (30, 200)
    _, figure = next(figures._figures(found, "A-v0", [group.label]))
    drawn = np.interp([100, 200, 300, 400, 500, 600], *figure.axes[0].lines[0].get_data())
    assert drawn == pytest.approx([0, 4.5, 3, 3, 11.25, 30], abs=0.2)  # weights 1, 2, 1
    assert "smoothed over 200 steps" in figure.axes[0].get_ylabel()
    assert "does little" in compare("study", Question(smooth=0.9)).warnings[-1]
    with pytest.raises(InputError, match="zero or more steps"):
        Question(smooth=math.nan)


def test_a_latex_table_holds_the_scores_and_the_users_text_as_text(add):
    name = "[λ] \\input{x} 5% & $a_b^^5c$ #1 ~<--\nend"
    add([-1.5], {"note": 1})
    add([2000], {"note": 2})
    add([3], {"note": 2, "env.id": "B_v0"})
    result = compare("study", Question(names={"note=1": name}, threshold=0)).to_json()
    Path("table.tex").write_text(latex.as_latex(result), "utf-8")
    lines = Path("table.tex").read_text("utf-8").splitlines()
    assert r"note=2 & 1 & 2,000 & 2,000 & 2,000 & 1 of 1 & 100 \\" in lines
    assert (
        r"{[}\ensuremath{\lambda}{]} \textbackslash{}input\{x\} 5\% \& "
        r"\$a\_b\textasciicircum{}\textasciicircum{}5c\$ \#1 \textasciitilde{}\textless{}-{}- end"
        r" & 1 & $-$1.5 & $-$1.5 & $-$1.5 & 0 of 1 & never \\"
    ) in lines
    if not shutil.which("pdflatex"):
        pytest.skip("the rest needs pdflatex on the PATH")
    paper = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    subprocess.run(["pdflatex", "-halt-on-error", paper], stdin=subprocess.DEVNULL, check=True)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.sampled_from("\\{}$&#%_^~[]*-\n\r\x00 aλ")))
def test_escaped_text_has_only_known_commands(text):
    known = r"\\[#$%&_{}]|\\text(backslash|ascii(circum|tilde))\{\}|\\ensuremath\{\\lambda\}"
    assert set(re.sub(known + r"|\{[][*]?\}", "", latex.escape(text))) <= set("- a")
