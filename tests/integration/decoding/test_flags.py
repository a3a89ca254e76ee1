"""A flag either works or is refused by name."""

import re

import pytest
from commands import assert_fairseq_refused, generate, interactive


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
        "--num-shards=2",
    ],
)
def test_what_interactive_would_ignore(exported, given):
    result = interactive(exported("levenshtein"), "levenshtein", ["the dog"], given, check=False)
    assert_fairseq_refused(result, given.split("=")[0])


def test_shards_write_each_line_once(data, checkpoint, sources):
    def numbers(shard):
        flags = ("--batch-size", 8, "--num-shards", 2, "--shard-id", shard)
        found = generate(data, "fertility", checkpoint("fertility"), *flags)
        return [int(number) for number in re.findall(r"^D-(\d+)", found.out, re.M)]

    first, second = numbers(0), numbers(1)
    assert first
    assert second
    assert sorted(first + second) == list(range(len(sources)))


def test_the_other_models_task_is_refused(data, checkpoint):
    result = generate(data, "fertility", checkpoint("levenshtein"), check=False)
    assert_fairseq_refused(result, "--task natlev_levenshtein")


def test_a_forgotten_task_or_a_teacher_without_its_flag(data, checkpoint, teacher, kind):
    assert_fairseq_refused(
        generate(data, None, checkpoint(kind), check=False), f"--task natlev_{kind}"
    )
    result = generate(data, kind, f"{checkpoint(kind)}:{teacher}", check=False)
    assert_fairseq_refused(result, "--iter-decode-with-external-reranker")
