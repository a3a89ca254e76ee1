"""The stages that make a recipe's data folders: `prepare` and `distill`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from ..corpus.prepare import PrepareSettings, prepare
from ..distillation.distill import DistillSettings, distill
from ..distillation.mixing import prepare_mixed
from ..distillation.teachers import TeacherOptions
from ..formats.data_folder import DataFolder
from ..formats.manifests import MANIFEST
from ..messages import NatlevError
from ..processes import start_python
from .jobs import Jobs
from .settings import as_arguments
from .stages import Stage

# They count in the key of `prepare` only where they are set, so that stored keys still hold.
_LATER_CORPUS_KEYS = ("target_text", "max_pairs", "separate_bpe")
_NOT_FOR_PREPARE = ("name", "url", "url_splits", "extra_sources", "splices", "new_words", "restyle")
# A GPU's batch has a thousand sources of like lengths, all from one chunk.
_GPU_CHUNK = 20_000


class DataStages:
    def __init__(self, jobs: Jobs, files: Mapping[str, Sequence[Path]]) -> None:
        self.jobs = jobs
        self.recipe = jobs.recipe
        self.work = jobs.work
        self.files = files

    def prepare(self) -> Stage:
        recipe = self.recipe
        settings = self._prepare_settings()
        settings.check()
        if recipe.teacher.post_edit and len(self.files["train"]) < 2:
            needed = f"train.{recipe.corpus.target}, to learn to leave a person's wording alone"
            raise NatlevError(f"teacher.post_edit needs {needed}")
        corpus = msgspec.structs.asdict(recipe.corpus)
        later = [name for name in _LATER_CORPUS_KEYS if not corpus[name]]
        corpus = {n: v for n, v in corpus.items() if n not in (*_NOT_FOR_PREPARE, *later)}
        key: Any = [corpus, self.files["train"], self.files["valid"]]
        if Path(recipe.corpus.vocabulary_from, MANIFEST).is_file():
            key.append(Path(recipe.corpus.vocabulary_from))
        if recipe.teacher.post_edit:
            key.append("post_edit")
        stage = Stage("prepare", lambda: prepare(settings), key, [], self.work.data / MANIFEST)
        if not settings.takes_last_pairs:  # no flag says that
            stage.command = ["natlev", "prepare", *_as_flags(settings)]
        return stage

    def distill(self) -> Stage:
        corpus = self.recipe.corpus
        settings = self._distill_settings()
        key: list[Any] = [
            settings.options.identity(),
            self.jobs.teacher_key,
            self.recipe.teacher.translations,
        ]
        key += [*corpus.extra_sources, *filter(None, [self._new_words, settings.restyle])]
        key += [{"splices": corpus.splices}] if corpus.splices else []
        output = self.work.distilled / MANIFEST
        command = ["natlev", *distill_command(self._sources, settings)]
        return Stage("distill", self._distill, key, ["prepare", "teacher"], output, command=command)

    @property
    def _sources(self) -> Path:
        corpus = self.recipe.corpus
        has_more = corpus.extra_sources or corpus.splices or self._new_words
        return self.work.mixed if has_more else self.work.data

    @property
    def _new_words(self) -> float:
        return self.recipe.corpus.new_words if self.recipe.may_change_sources else 0

    def _prepare_settings(self) -> PrepareSettings:
        corpus = self.recipe.corpus
        learns = not self.recipe.corpus.has_given_subwords
        prefixes: dict[str, Any] = {
            f"{split}pref": str(paths[0]).rpartition(f".{corpus.source}")[0]
            for split, paths in self.files.items()
            if split != "test" or paths != self.files["valid"]
        }
        # The search gains from all the targets, also where a student trains on the first few.
        all_targets = self.files["train"][1:2] if corpus.max_pairs else []
        merges = corpus.bpe_merges if learns else 0
        return PrepareSettings(
            corpus.source,
            corpus.target,
            self.work.data,
            **prefixes,
            bpe_merges=merges or None,
            separate_bpe=corpus.separate_bpe and learns,
            sentencepiece_size=corpus.sentencepiece_size if learns and not merges else None,
            bpe_codes=corpus.bpe_codes,
            sentencepiece_model=corpus.sentencepiece_model,
            vocabulary_from=corpus.vocabulary_from or None,
            srcdict=corpus.dictionary,
            tokenizer=corpus.tokenizer or None,
            lowercase=corpus.lowercase,
            draft_lang=corpus.draft or None,
            memory_drafts=corpus.memory_drafts,
            target_text=corpus.target_text or next(iter(all_targets), None),
            max_pairs=corpus.max_pairs or None,
            # A student with max_pairs has learned the first sources, so its drafts are of the last.
            takes_last_pairs=self.recipe.teacher.post_edit,
            encoding=corpus.encoding or None,
            overwrite=True,
        )

    def _distill_settings(self) -> DistillSettings:
        corpus = self.recipe.corpus
        settings = self.jobs.teacher_settings()
        if self.recipe.teacher.post_edit:
            student = Path(corpus.vocabulary_from)
            return replace(settings, path=student, options=TeacherOptions(), post_edit=True)
        if given := self.recipe.teacher.translations:
            settings = replace(settings, path=None, options=TeacherOptions(), translations=given)
        return replace(settings, restyle=corpus.restyle and corpus.is_raw and not corpus.has_drafts)

    def _distill(self) -> None:
        """Each shard on a GPU is a process, which gives its memory back before training starts."""
        settings = self._distill_settings()
        gpus = torch.cuda.device_count()
        corpus = self.recipe.corpus
        data = self._sources
        if data == self.work.mixed:
            (sources, *targets) = self.files["train"]
            target_text = corpus.target_text or next(iter(targets), None)
            texts = [sources, *corpus.extra_sources]
            prepare_mixed(
                self._prepare_settings(), texts, target_text, self._new_words, corpus.splices, data
            )
        if not gpus or settings.translations:
            distill(DataFolder(data), settings)
            return
        on_each = self.recipe.run.side_by_side
        count = gpus * on_each
        settings = replace(on_a_shared_gpu(settings, on_each), num_shards=count)
        shards = (replace(settings, shard_id=n, device=f"cuda:{n % gpus}") for n in range(count))
        started = [start_python("fairseq_natlev.cli", distill_command(data, s)) for s in shards]
        if [shard.wait() for shard in started] != [0] * count:
            raise NatlevError("a shard of the distillation failed")


def on_a_shared_gpu(settings: DistillSettings, shards: int) -> DistillSettings:
    """A batch is sized for a GPU's whole memory, so its shards each get a part."""
    options = settings.options
    if shards > 1:
        options = replace(options, max_tokens=options.batch_tokens(torch.device("cuda"), shards))
    return replace(settings, options=options, chunk_size=_GPU_CHUNK)


def distill_command(data: Path, settings: DistillSettings) -> list[str]:
    """The arguments of `natlev`."""
    return ["distill", str(data), *_as_flags(settings, "options"), *_as_flags(settings.options)]


def _as_flags(settings: Any, but: str = "") -> list[str]:
    """The fields of a dataclass that differ from their defaults."""
    values = asdict(settings)
    changed = (own.name for own in fields(settings) if values[own.name] != own.default)
    return as_arguments({name: values[name] for name in changed if name != but})
