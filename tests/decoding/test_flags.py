"""A flag either works or is refused by name."""

import functools
import re
from dataclasses import fields

import pytest
from commands import ROOT, assert_fairseq_refused, generate, interactive, train
from fairseq.dataclass.configs import GenerationConfig

from fairseq_natlev.messages import flag
from fairseq_natlev.tasks.flags import CANNOT_MATTER, FROM_FAIRSEQ, HANDLED_ELSEWHERE

# A value other than the default for every field that takes one.
VALUES = {
    "beam": 5, "nbest": 2, "max_len_a": 0.5, "max_len_b": 3, "min_len": 9, "lenpen": 2,
    "unkpen": -99, "prefix_size": 4, "no_repeat_ngram_size": 2, "sampling_topk": 3,
    "sampling_topp": 0.5, "temperature": 9, "diverse_beam_groups": 2, "diverse_beam_strength": 1,
    "diversity_rate": 1, "lm_weight": 1, "iter_decode_eos_penalty": 9, "iter_decode_max_iter": 0,
    "iter_decode_with_beam": 5, "retain_dropout_modules": "['x']", "decoding_format": "vote",
    "eos_token": "x",
}  # fmt: skip


def documented_as_irrelevant(kind):
    section = (ROOT / "docs/flags.md").read_text().split("## Flags that cannot matter")[1]
    rows = re.findall(r"^\| `(--[a-z-]+)` \| (\w+) \| \w.+ \|$", section.split("\n## ")[0], re.M)
    return {name for name, models in rows if models in ("both", kind)}


def printed(result):
    return [line for line in result.lines if re.match(r"[A-Z]-\d", line)]


def test_every_generation_field(data, checkpoint, teacher, kind):
    several = {
        "levenshtein": ["--iter-decode-with-beam", 3],
        "fertility": ["--fertility-decoding", "npd", "--teacher", teacher],
    }[kind]
    # Flags that only have something to act on beside others.
    companions = {
        "nbest": several,
        "temperature": several,
        "max_len_a": ["--max-len-b", 1],
        "iter_decode_force_max_iter": ["--print-step"],
    }
    without = functools.cache(lambda *others: generate(data, kind, checkpoint(kind), *others))
    verdicts = {}
    names = [field.name for field in fields(GenerationConfig) if field.name != "_name"]
    if kind == "fertility":  # one rule refuses the rest, whatever the model
        names = [
            name for name in names if name in {*FROM_FAIRSEQ, *HANDLED_ELSEWHERE, *CANNOT_MATTER}
        ]
    for name in names:
        others, path = companions.get(name, []), checkpoint(kind)
        before = without(*others)
        if name == "iter_decode_with_external_reranker":
            path = f"{path}:{teacher}"
        value = teacher if name == "lm_path" else VALUES.get(name)
        given = [flag(name) if value is None else f"{flag(name)}={value}"]
        after = generate(data, kind, path, *others, *given, check=False)
        if after.code != 0:
            assert_fairseq_refused(after, flag(name))
            verdicts[flag(name)] = "refused"
        else:
            verdicts[flag(name)] = "works" if printed(after) != printed(before) else "no effect"
    ignored = {name for name, verdict in verdicts.items() if verdict == "no effect"}
    assert ignored == documented_as_irrelevant(kind)
    must_work = ["nbest", "max_len_a", "max_len_b", "print_step", "retain_iter_history"]
    must_work += ["iter_decode_eos_penalty", "iter_decode_with_external_reranker"]
    if kind == "levenshtein":
        must_work += ["prefix_size", "iter_decode_with_beam", "iter_decode_force_max_iter"]
    assert {verdicts[flag(name)] for name in must_work} == {"works"}


def test_prefixes_and_constraints(data, checkpoint, exported, sources, references):
    found = generate(data, "levenshtein", checkpoint("levenshtein"), "--prefix-size", 1).best
    assert [line[:3] for line in found] == [line[:3] for line in references]
    assert (
        generate(data, "levenshtein", checkpoint("levenshtein"), "--prefix-size", 99).best
        == references
    )
    lines = [f"{sources[0]}\tkluge maus\tanrufen", sources[1], f"{sources[2]}\tpferde"]
    batched = ("--constraints", "--buffer-size", 3, "--batch-size", 3)
    found = interactive(exported("levenshtein"), "levenshtein", lines, *batched).best
    assert re.search(r"\bkluge maus\b.*\banrufen\b", found[0])
    assert "pferde" in found[2].split()


@pytest.mark.parametrize(
    "given",
    [
        "--print-step",
        "--retain-iter-history",
        "--prefix-size=2",
        "--draft-lang=mt",
        "--constraints=unordered",
    ],
)
def test_what_interactive_would_ignore(exported, given):
    result = interactive(exported("levenshtein"), "levenshtein", ["the dog"], given, check=False)
    assert_fairseq_refused(result, given.split("=")[0])


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        ("levenshtein", "--fertility-decoding=npd", "--fertility-decoding"),
        ("levenshtein", "--collapse-repeats", "--collapse-repeats"),
        ("levenshtein", "--nbest=2", "--iter-decode-with-beam"),
        ("levenshtein", "--soft-terms", "--constraints"),
        ("levenshtein", "--draft-lang=xx", "--draft-lang xx"),
        ("levenshtein", "--task=translation", "--task natlev_levenshtein"),
        ("levenshtein", "--task=natlev_fertility", "--task natlev_levenshtein"),
        ("fertility", "--keep-bias=1", "--keep-bias"),
        ("fertility", "--first-length-scale=1.2", "--first-length-scale"),
        ("levenshtein", "--first-length-scale=0", "from 0.1 to 10"),
        ("fertility", "--draft-lang=mt", "--draft-lang"),
        ("fertility", "--npd-samples=5", "--fertility-decoding npd"),
        ("fertility", "--npd-samples=99999999", "from 1 to 10000"),
        ("fertility", "--fertility-decoding=npd", "--teacher"),
        ("fertility", "--left-pad-target", "--left-pad-target"),
    ],
)
def test_task_flags_in_generate(data, checkpoint, kind, given, named):
    assert_fairseq_refused(generate(data, kind, checkpoint(kind), given, check=False), named)


def test_a_forgotten_task_or_a_teacher_without_its_flag(data, checkpoint, teacher, kind):
    assert_fairseq_refused(
        generate(data, None, checkpoint(kind), check=False), f"--task natlev_{kind}"
    )
    result = generate(data, kind, f"{checkpoint(kind)}:{teacher}", check=False)
    assert_fairseq_refused(result, "--iter-decode-with-external-reranker")


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        ("levenshtein", "--criterion=cross_entropy", "--criterion natlev_levenshtein"),
        ("levenshtein", "--criterion=natlev_fertility", "--criterion natlev_levenshtein"),
        ("levenshtein", "--task=translation", "--task natlev_levenshtein"),
        ("levenshtein", "--arch=transformer", "--arch natlev_levenshtein"),
        ("levenshtein", "--early-exit=9,9", "--early-exit"),
        ("levenshtein", "--rollin-beta=2", "--rollin-beta"),
        ("levenshtein", "--keep-bias=1", "--eval-bleu"),
        ("levenshtein", "--teacher=t.pt", "--teacher-init"),
        ("levenshtein", "--teacher-init=all", "--teacher"),
        ("levenshtein", '--eval-bleu --eval-bleu-args={"beam":4}', "beam"),
        ("fertility", "--criterion=natlev_fertility_finetune", "--teacher"),
        ("fertility", "--load-alignments", "--load-alignments"),
    ],
)
def test_training_flags(data, tmp_path, kind, given, named):
    assert_fairseq_refused(train(data, kind, tmp_path, 1, *given.split(), check=False), named)
