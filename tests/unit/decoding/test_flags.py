"""A flag either works or is refused by name."""

import functools
import re
from dataclasses import fields

import pytest
import torch
from commands import ROOT, training_flags
from fairseq import options, tasks
from fairseq.dataclass.configs import GenerationConfig

from fairseq_natlev.messages import NatlevError, flag
from fairseq_natlev.symbols import EOS, UNK
from fairseq_natlev.tasks.checkpoints import load_model

FROZEN = ROOT / "tests/frozen/v3"
# A value other than the default for every field that takes one.
VALUES = {
    "beam": 5, "nbest": 2, "max_len_a": 0.5, "max_len_b": 3, "min_len": 9, "lenpen": 2,
    "unkpen": -99, "prefix_size": 4, "no_repeat_ngram_size": 2, "sampling_topk": 3,
    "sampling_topp": 0.5, "temperature": 9, "diverse_beam_groups": 2, "diverse_beam_strength": 1,
    "diversity_rate": 1, "lm_weight": 1, "iter_decode_eos_penalty": 9, "iter_decode_max_iter": 0,
    "iter_decode_with_beam": 5, "retain_dropout_modules": "['x']", "decoding_format": "vote",
    "eos_token": "x", "lm_path": "x",
}  # fmt: skip


def documented_as_irrelevant(kind):
    section = (ROOT / "docs/flags.md").read_text().split("## Flags that cannot matter")[1]
    rows = re.findall(r"^\| `(--[a-z-]+)` \| (\w+) \| \w.+ \|$", section.split("\n## ")[0], re.M)
    return {name for name, models in rows if models in ("both", kind)}


def parsed(parser, *arguments):
    return options.parse_args_and_arch(parser, list(map(str, arguments)))


def decoded(kind, *flags):
    """What fairseq-generate does with a frozen model, in this process: each line's hypotheses."""
    path = FROZEN / f"{kind}.pt"
    task = ("--task", f"natlev_{kind}")
    args = parsed(options.get_generation_parser(), FROZEN / "data", "--path", path, *task, *flags)
    task = tasks.setup_task(args)
    models = [load_model([path], task.folder())]
    task.load_dataset("test")
    generator = task.build_generator(models, args)
    dataset = task.dataset("test")
    batch = dataset.collater([dataset[number] for number in range(len(dataset))])
    prefix = batch["target"][:, : args.prefix_size] if args.prefix_size else None
    return task.inference_step(generator, models, batch, prefix), batch


def lengths(found):
    return [len(ranked[0]["tokens"]) - 1 for ranked in found]


def steps(found):
    return {ranked[0]["steps"] for ranked in found}


# What each flag that works must do, from its hypotheses, the batch and the default hypotheses.
EFFECTS = {
    "max_len_b": lambda found, *_: max(lengths(found)) == 3,
    "max_len_a": lambda found, batch, _: all(
        length <= 1 + (source - 1) // 2
        for length, source in zip(lengths(found), batch["net_input"]["src_lengths"], strict=True)
    ),
    "unkpen": lambda found, *_: all(set(r[0]["tokens"].tolist()) == {EOS, UNK} for r in found),
    "iter_decode_eos_penalty": lambda found, _, plain: sum(lengths(found)) > sum(lengths(plain)),
    "retain_iter_history": lambda found, *_: all(
        torch.equal(ranked[0]["history"][-1]["tokens"], ranked[0]["tokens"]) for ranked in found
    ),
}
LEVENSHTEINS_EFFECTS = {
    "nbest": lambda found, *_: max(map(len, found)) == 2,
    "iter_decode_with_beam": lambda found, _, plain: (
        sum(r[0]["score"] for r in found) > sum(r[0]["score"] for r in plain)
    ),
    "iter_decode_max_iter": lambda found, _, plain: steps(found) == {0} != steps(plain),
    "iter_decode_force_max_iter": lambda found, *_: steps(found) == {10},
    "prefix_size": lambda found, batch, _: all(
        torch.equal(ranked[0]["tokens"][:4], target[:4])
        for ranked, target in zip(found, batch["target"], strict=True)
    ),
}
FERTILITYS_EFFECTS = {
    "print_alignment": lambda found, *_: [len(r[0]["alignment"]) for r in found] == lengths(found)
}
# fairseq itself prints the steps, and a fertility model never refines.
TRUE_ANYWAY = ("print_step", "iter_decode_max_iter")
COMPANIONS = {"max_len_a": ["--max-len-b=1"], "nbest": ["--iter-decode-with-beam=3"]}


@pytest.mark.parametrize("name", [field.name for field in fields(GenerationConfig)][1:])
def test_a_generation_flag_has_its_effect_is_documented_as_having_none_or_is_refused(kind, name):
    given = [flag(name) if name not in VALUES else f"{flag(name)}={VALUES[name]}"]
    effects = EFFECTS | (LEVENSHTEINS_EFFECTS if kind == "levenshtein" else FERTILITYS_EFFECTS)
    if name in effects:
        assert effects[name](*decoded(kind, *given, *COMPANIONS.get(name, [])), plain(kind))
    elif flag(name) in documented_as_irrelevant(kind) or name in TRUE_ANYWAY:
        for ranked, expected in zip(decoded(kind, *given)[0], plain(kind), strict=True):
            assert torch.equal(ranked[0]["tokens"], expected[0]["tokens"])
    else:
        with pytest.raises(NatlevError, match=flag(name)):
            decoded(kind, *given)


@functools.cache
def plain(kind):
    return decoded(kind)[0]


@pytest.mark.parametrize(
    ("kind", "given", "named"),
    [
        ("levenshtein", "--fertility-decoding=npd", "--fertility-decoding"),
        ("levenshtein", "--collapse-repeats", "--collapse-repeats"),
        ("levenshtein", "--nbest=2", "--iter-decode-with-beam"),
        ("levenshtein", "--soft-terms", "--constraints"),
        ("levenshtein", "--draft-lang=xx", "--draft-lang xx"),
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
def test_task_flags_in_generate(kind, given, named):
    with pytest.raises(NatlevError, match=named):
        decoded(kind, given)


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
def test_training_flags(tmp_path, kind, given, named):
    flags = training_flags(FROZEN / "data", kind, tmp_path, 1, *given.split())
    with pytest.raises(NatlevError, match=named):
        args = parsed(options.get_training_parser(), *flags)
        task = tasks.setup_task(args)
        task.build_model(args)
        task.build_criterion(args)
