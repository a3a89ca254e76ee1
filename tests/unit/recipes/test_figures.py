"""The plots are drawn from a recipe's results."""

import json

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


def test_the_level_plot_comes_from_the_results_in_the_repository(tmp_path):
    results = [ROOT / f"benchmarks/results/{name}.json" for name in ("level_short", "level")]
    level_figure.main([*map(str, results), str(tmp_path / "plot.png")])
    assert has_blue_points(tmp_path / "plot.png")


def test_a_point_of_the_level_plot_has_the_papers_decoding_and_only_its_own_student(tmp_path):
    scores = {"stock": 1, "stock-alone": 2, "stock-brief": 3, "stock-muon": 4}
    rows = [{"system": name, "bleu": bleu} for name, bleu in scores.items()]
    minutes = {"stock": 6, "stock-brief": 2, "stock-muon": 7}
    results = tmp_path / "results.json"
    results.write_text(json.dumps({"rows": rows, "cpu_minutes": minutes}))
    assert level_figure.points(results, "stock") == [(6, 2), (2, 3)]
