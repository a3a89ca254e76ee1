"""`natlev run`: its settings, its stages, and its page."""

import pytest
from commands import ROOT, write

from fairseq_natlev import NatlevError
from fairseq_natlev.cli import build_parser
from fairseq_natlev.distillation.distill import DistillSettings
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.recipes.data_stages import distill_command
from fairseq_natlev.recipes.reading import read_recipe

NEEDED = {
    **dict.fromkeys(["nat2018", "nat2018_improved"], ("corpus.name=iwslt16",)),
    **dict.fromkeys(["levt2019", "levt2019_improved"], ("corpus.name=wat17",)),
    "levt2019_post_editing": ["corpus.vocabulary_from=MODEL"],
    "adapt": ["corpus.vocabulary_from=MODEL"],
    "post_edit": ["corpus.vocabulary_from=student"],
    "editor": ["corpus.vocabulary_from=student"],
    "pretrained": ["teacher.path=google-t5/t5-small"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/**/*.toml")))
def test_our_recipes_load_by_name(name):
    recipe = read_recipe(
        name, ["training.lr=1e-3", "tuning.keep_biases=0 1.5", *NEEDED.get(name, ())]
    )
    assert (recipe.training.lr, recipe.tuning.keep_biases) == (0.001, [0, 1.5])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fertility.updats = 5", "did you mean fertility.updates"),
        ("updates = 5", "there is no setting updates"),
        ('fertility.updates = "many"', "Expected `int`"),
        ('training.size = "huge"', "one of 'tiny'"),
        ('corpus.dictionary = "missing.txt"', "a file that exists"),
        ("training.lr = ", "line 2"),
        ("when = 3", "needs the name of a corpus"),
        pytest.param("training.lr = " + "[" * 5000, "nested|line 2", id="nested"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, cause):
    with pytest.raises(NatlevError, match=f"own.toml: .*({cause})"):
        read_recipe(str(write(tmp_path / "own.toml", ['extends = "toy"', line])))


@pytest.mark.parametrize("options", [TeacherOptions(), TeacherOptions("fairseq", precision="int8")])
def test_the_command_that_distils_on_gpus_is_accepted(tmp_path, options):
    settings = DistillSettings(tmp_path / "a", tmp_path / "b", options, num_shards=2, shard_id=1)
    parsed = build_parser().parse_args(distill_command(tmp_path, settings))
    assert (parsed.num_shards, parsed.precision or "auto") == (2, options.precision)
