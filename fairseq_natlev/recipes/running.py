"""`natlev run`."""

import shlex
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..corpus.prepare import find_text, find_texts
from ..corpus.toy import write_toy_corpus
from ..formats.destinations import new_folder, remove
from ..messages import NatlevError
from .idle import refuse_idle_settings
from .migration import opened
from .plan import Plan, expand
from .reading import Layer, read_layers, recipe_of
from .report import write_report
from .settings import Corpus, Recipe
from .stages import Stage, Stages
from .work import Work

_TOY_PAIRS = 6000
_SPLITS = ("train", "valid", "test")


def run_recipe(name: str, corpus: Path | None, workdir: Path, changes: Sequence[str]) -> None:
    """Runs the stages that are not done yet. Raises NatlevError before any if a setting is bad."""
    layers = read_layers(name, changes)
    recipe = recipe_of(layers)
    work = Work(workdir)
    folder = corpus or workdir / "corpus"
    text = recipe.corpus
    teacher = recipe.teacher
    inputs: list[Any]
    inputs = [folder, text.dictionary, text.bpe_codes, text.sentencepiece_model, text.target_text]
    inputs += [text.vocabulary_from, *text.extra_sources, *recipe.report.tests]
    inputs += [teacher.path, teacher.translations, *(s.checkpoint for s in recipe.trained.values())]
    work.check(folder, inputs)
    if corpus is None:
        _fetch_corpus(text, folder)
    planned = plan(recipe, folder, work)
    _check(planned.stages, layers, folder, work)
    stages = Stages(work, planned.stages)
    with opened(stages):
        for report in ("results.json", "results.md", "results.tex", "report.html"):
            remove(workdir / report)
        stages.run(recipe.run.stages, recipe.run.side_by_side)
        if not recipe.run.stages:
            write_report(planned, stages)


def print_stages(name: str, corpus: Path | None, workdir: Path, changes: Sequence[str]) -> None:
    """`--dry-run`: a shell script that does what `run_recipe` would. It writes nothing."""
    layers = read_layers(name, changes)
    recipe = recipe_of(layers)
    work = Work(workdir)
    with tempfile.TemporaryDirectory() as empty:
        folder = corpus or _stand_in_corpus(recipe.corpus, Path(empty))
        stages = plan(recipe, folder, work).stages
        _check(stages, layers, folder, work)
    run = ["natlev", "run", name, *(["--corpus", str(corpus)] if corpus else [])]
    run += ["--workdir", str(workdir), "--set", *changes]
    for stage in stages:
        if recipe.run.stages and stage.name not in recipe.run.stages:
            continue
        earlier = [other.name for other in stages if other.name in stage.after]
        print(f"# {stage.name}", *(["after", ", ".join(earlier)] if earlier else []))
        if stage.command:
            print("# It does this:", shlex.join(stage.command).replace("\n", "\n# "))
        if stage.job is not None and stage.job.has_a_command:
            print(shlex.join(["fairseq-train", *stage.job.arguments()]))
        print(shlex.join([*run, f"run.stages={stage.name}"]), end="\n\n")


def _check(stages: Sequence[Stage], layers: Sequence[Layer], corpus: Path, work: Work) -> None:
    """Finds a misspelt flag or an idle setting before any stage has run."""
    for stage in stages:
        if stage.job is not None:
            stage.job.parsed(start_from=None, finetune_from_model=None)
    refuse_idle_settings(layers, lambda other: plan(other, corpus, work).stages)


def _stand_in_corpus(corpus: Corpus, folder: Path) -> Path:
    """Empty files in place of those that a run would fetch."""
    _check_can_fetch(corpus)
    for split in _SPLITS:
        for language in (corpus.source, corpus.target):
            (folder / f"{split}.{language}").touch()
    return folder


def _check_can_fetch(corpus: Corpus) -> None:
    if not (corpus.toy or corpus.url):
        raise NatlevError("pass --corpus, a folder with the train, valid and test files")


def plan(recipe: Recipe, corpus: Path, work: Work) -> Plan:
    return expand(recipe, _find_files(corpus, recipe), work)


def _fetch_corpus(corpus: Corpus, folder: Path) -> None:
    _check_can_fetch(corpus)
    if folder.exists():
        return
    if corpus.toy:
        write_toy_corpus(folder, _TOY_PAIRS)
        return
    with new_folder(folder, False, "text", lambda name: False) as scratch:
        for ours, theirs in zip(_SPLITS, corpus.url_splits or _SPLITS, strict=False):
            for language in (corpus.source, corpus.target):
                url = corpus.url.replace("{split}", theirs).replace("{language}", language)
                try:
                    with urllib.request.urlopen(url, timeout=60) as given:
                        (scratch / f"{ours}.{language}").write_bytes(given.read())
                except (OSError, ValueError) as error:
                    raise NatlevError(f"{url}: {error}; pass --corpus") from None


def _find_files(folder: Path, recipe: Recipe) -> dict[str, list[Path]]:
    """`dev` may stand for `valid`. Without test files, the scores are those on valid."""
    corpus = recipe.corpus

    def has(split: str) -> bool:
        return find_text(str(folder / split), corpus.source) is not None

    valid = "dev" if has("dev") and not has("valid") else "valid"
    test = "test" if has("test") and recipe.report.split == "test" else valid
    names = {"train": "train", "valid": valid, "test": test}
    languages = [*filter(None, (corpus.source, corpus.target, corpus.draft))]
    learns_from_sources = (
        recipe.distills and corpus.has_given_subwords and not recipe.trains_a_teacher
    )
    return {
        split: find_texts(str(folder / name), languages, split == "train" and learns_from_sources)
        for split, name in names.items()
    }
