import random

import pytest
from commands import generate, interactive, natlev, text_of, write

from fairseq_natlev import Translator
from fairseq_natlev.options import OPTIONS

CASES = [
    ("levenshtein", {}),
    ("levenshtein", {"eos_penalty": 3.0, "max_iter": 1, "max_len_b": 9}),
    ("levenshtein", {"candidates": 4, "nbest": 2, "teacher": True}),
    ("fertility", {}),
    ("fertility", {"fertility_decoding": "average", "collapse_repeats": True}),
    (
        "fertility",
        {"fertility_decoding": "npd", "npd_samples": 7, "nbest": 2, "seed": 5, "teacher": True},
    ),
]


def as_flags(options):
    names = {name: option.fairseq for name, option in OPTIONS.items() if option.fairseq}
    flags = [
        [f"--{names.get(name, name).replace('_', '-')}", value] for name, value in options.items()
    ]
    return [part for flag in flags for part in flag if part is not True]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_output_ignores_entry_point_batch_and_order(
    data, checkpoint, exported, teacher, sources, kind, options
):
    options = options | {"teacher": teacher} if "teacher" in options else options
    flags = as_flags(options)
    translator = Translator.load(exported(kind), **options)
    expected = translator.translate(sources, batch_size=1)
    assert len(set(expected)) > 30
    order = random.Random(0).sample(range(len(sources)), len(sources))
    assert translator.translate([sources[i] for i in order], batch_size=7) == [
        expected[i] for i in order
    ]

    ranked = [
        [r.text for r in (result, *result.alternatives)]
        for result in translator.translate_detailed(sources)
    ]
    assert max(map(len, ranked)) == options.get("nbest", 1)
    assert generate(data, kind, checkpoint(kind), *flags, "--batch-size", 16).numbered() == ranked
    assert (
        interactive(
            exported(kind), kind, sources, *flags, "--buffer-size", 9, "--batch-size", 9
        ).numbered()
        == ranked
    )
    assert natlev("translate", exported(kind), *flags, stdin=text_of(sources)).lines == list(
        map("\t".join, ranked)
    )


def test_drafts_through_every_entry_point(data, corpus, checkpoint, exported, sources, tmp_path):
    drafts = (corpus / "test.mt").read_text().splitlines()
    model = exported("levenshtein")
    expected = Translator.load(model).translate(sources, drafts)
    assert expected != Translator.load(model).translate(sources)
    assert (
        generate(data, "levenshtein", checkpoint("levenshtein"), "--draft-lang", "mt").best
        == expected
    )
    assert (
        natlev("translate", model, "--drafts", corpus / "test.mt", stdin=text_of(sources)).lines
        == expected
    )
    blank = write(tmp_path / "blank", [""] * len(sources))
    plain = natlev("translate", model, "--input", corpus / "test.en", "--drafts", blank).lines
    assert plain == Translator.load(model).translate(sources)


def test_a_fertility_model_supplies_the_drafts(exported, sources):
    editor = exported("levenshtein")
    drafter = exported("fertility")
    drafts = Translator.load(drafter, collapse_repeats=True).translate(sources)
    flags = ("--draft-model", drafter, "--collapse-repeats")
    found = natlev("translate", editor, *flags, stdin=text_of(sources)).lines
    assert found == Translator.load(editor).translate(sources, drafts)


def test_an_ensemble_of_one_model_is_that_model(data, checkpoint, exported, kind, sources):
    alone = generate(data, kind, checkpoint(kind))
    twice = generate(data, kind, f"{checkpoint(kind)}:{checkpoint(kind)}")
    assert twice.best == alone.best
    assert Translator.load(f"{exported(kind)}:{exported(kind)}").translate(sources) == alone.best


def test_an_ensemble_mixes_its_models(exported, kind, sources):
    both = Translator.load([exported(kind)] * 2, backend="torch")
    alone = both.translate_detailed(sources)
    both.generator.models[1].decoder.norm.weight.data.zero_()  # its words become a flat guess
    both.generator.models[1].decoder.norm.bias.data.zero_()
    assert all(
        a.score > b.score for a, b in zip(alone, both.translate_detailed(sources), strict=True)
    )


def test_the_teacher_as_the_last_path(data, checkpoint, teacher, kind):
    several = {
        "levenshtein": ("--iter-decode-with-beam", 3),
        "fertility": ("--fertility-decoding", "npd"),
    }[kind]
    by_flag = generate(data, kind, checkpoint(kind), *several, "--teacher", teacher)
    paths = f"{checkpoint(kind)}:{checkpoint(kind)}:{teacher}"
    by_path = generate(data, kind, paths, *several, "--iter-decode-with-external-reranker")
    assert by_path.best == by_flag.best != generate(data, kind, checkpoint(kind)).best
