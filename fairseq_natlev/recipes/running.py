"""`natlev run`."""

from collections.abc import Sequence
from pathlib import Path

from ..corpus.prepare import find_text
from ..corpus.toy import write_toy_corpus
from ..errors import NatlevError
from ..store.atomic import locked
from ..store.formats import kind_of
from .pipeline import Pipeline
from .reading import read_recipe
from .report import write_report
from .settings import Corpus
from .stages import Stages

_TOY_PAIRS = 6000


def run_recipe(name: str, corpus: Path | None, work: Path, changes: Sequence[str]) -> None:
    recipe = read_recipe(name, changes)
    if work.is_dir() and kind_of(work):
        raise NatlevError(f"{work}: holds data or a model; give the recipe a folder of its own")
    if corpus is None:
        if not recipe.corpus.toy:
            raise NatlevError("pass --corpus, a folder with the train, valid and test files")
        corpus = work / "corpus"
        if not corpus.exists():
            write_toy_corpus(corpus, _TOY_PAIRS)
    pipeline = Pipeline(recipe, _find_files(corpus, recipe.corpus), work)
    planned = pipeline.stages()
    stages = Stages(work)
    with locked(work / "done", busy=f"{work}: another run is using it"):
        stages.run(planned, recipe.run.stages)
        if not recipe.run.stages:
            write_report(pipeline, stages, [stage.name for stage in planned])


def _find_files(folder: Path, corpus: Corpus) -> dict[str, list[Path]]:
    """`dev` may stand for `valid`. Without test files, the scores are those on valid."""

    def has(split: str) -> bool:
        return any(folder.glob(f"{split}.{corpus.source}*"))

    valid = "dev" if has("dev") and not has("valid") else "valid"
    names = {"train": "train", "valid": valid, "test": "test" if has("test") else valid}
    languages = [*filter(None, (corpus.source, corpus.target, corpus.draft))]
    return {
        split: [find_text(str(folder / name), language) for language in languages]
        for split, name in names.items()
    }
