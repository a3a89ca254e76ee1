"""A setting is obeyed or refused."""

from pathlib import Path

import pytest
from commands import (
    write,
)

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.recipes.jobs import Jobs
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.work import Work

WMT = "corpus.name=wmt14"


def jobs(recipe, *changes):
    return Jobs(read_recipe(recipe, changes), Work(Path("nowhere")))


@pytest.mark.parametrize("section", ["training", "students", "levenshtein"])
def test_the_users_flag_wins_over_the_recipes(section):
    flags = "--dropout 0.25 --rollin-own 0.5 --glancing-ratio 0.1"
    for recipe in ("demo", "levt2019_improved"):
        found = jobs(recipe, WMT, f"{section}.flags={flags}").student("levenshtein").flags
        assert [found[n] for n in ("dropout", "rollin_own", "glancing_ratio")] == [
            ["0.25"],
            ["0.5"],
            ["0.1"],
        ]


def test_flags_merge_one_by_one_and_can_be_removed():
    def flags(text):
        return jobs("levt2019", WMT, f"levenshtein.flags={text}").student("levenshtein").flags

    assert flags("--seed 3")["dropout"] == ["0.3"]
    assert not {"dropout", "no_dropout"} & flags("--no-dropout").keys()
    assert flags("--eval-bleu-args '{\"a\": 1}'")["eval_bleu_args"] == ['{"a": 1}']


def test_a_table_of_flags_merges_with_a_string(tmp_path):
    lines = ['extends = "levt2019"', "[levenshtein.flags]", "dropout = false", 'early-exit = "1,2"']
    recipe = str(write(tmp_path / "own.toml", [*lines, "word_edits = true", "seed = 2"]))
    job = jobs(recipe, WMT, "levenshtein.flags=--seed 3").student("levenshtein")
    parsed = job.parsed(teacher=None, teacher_init=None)
    assert (parsed.early_exit, parsed.word_edits, parsed.seed) == ("1,2", True, 3)
    assert "--dropout" not in job.arguments()


def test_fine_tuning_has_the_students_flags_and_a_rate_of_its_own():
    changes = "students.flags=--seed 3", "fertility.finetune_flags=--lr 0.5"
    flags = jobs("toy", *changes).finetuned("fertility").flags
    assert (flags["seed"], flags["lr"]) == (["3"], ["0.5"])


def test_batches_and_stages_follow_the_merged_flags():
    own = jobs("toy", "students.flags=--max-tokens 100 --fertility-start", "training.workers=1")
    parsed = own.student("levenshtein").parsed(teacher=None, teacher_init=None)
    assert (parsed.max_tokens, parsed.update_freq) == (100, [6])
    assert own.has_fertility_pass("levenshtein")


def test_a_length_limit_of_200_is_obeyed():
    limits = [DecodingOptions(**own).length_limit(150, 999) for own in ({}, {"max_len_b": 200})]
    assert limits == [450, 200]


@pytest.mark.parametrize("option", [{"search": "false"}, {"max_iter": 2.5}, {"eos_penalty": "1"}])
def test_a_value_of_the_wrong_type_is_refused_by_name(raw_models, option):
    with pytest.raises(NatlevError, match=next(iter(option)).replace("_", ".")):
        Translator.load(raw_models["fertility"], **option)


def test_with_options_changes_only_what_it_is_given(raw_models):
    translator = Translator.load(raw_models["fertility"], max_len_b=50)
    before = translator.generator.options.changed()
    after = translator.with_options(eos_penalty=1.25).generator.options.changed()
    assert after == before | {"eos_penalty": 1.25}
