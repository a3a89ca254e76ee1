"""The plots are drawn from a recipe's results."""

import json
import tomllib

import baselines_figure
import level_figure
from commands import ROOT
from matplotlib.image import imread


def has_blue_points(image):
    red, _, blue, _ = imread(image).T
    return (blue > red + 0.3).any()


def test_the_baselines_plot_comes_from_the_results_in_the_repository(tmp_path):
    results = ROOT / "benchmarks/results/baselines.json"
    baselines_figure.main([str(results), str(tmp_path / "plot.png")])
    assert has_blue_points(tmp_path / "plot.png")


def test_the_level_plot_needs_only_the_students_of_its_recipe(tmp_path):
    recipe = tomllib.loads((ROOT / "examples/experiments/level.toml").read_text())
    students = [name for name, section in recipe.items() if "minutes" in section]
    rows = [{"system": name, "bleu": bleu} for bleu, name in enumerate([*students, "teacher"])]
    results = tmp_path / "results.json"
    results.write_text(json.dumps({"rows": rows}))
    level_figure.main([str(results), str(tmp_path / "plot.png")])
    assert has_blue_points(tmp_path / "plot.png")
