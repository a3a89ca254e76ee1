"""The two tasks that fairseq knows by name, and the loaders that the lower layers get."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from fairseq.data import data_utils
from fairseq.tasks import register_task

from ..backends.torch import TorchBackend
from ..backends.torch_loading import load_network
from ..batches import Sentences
from ..corpus.tables import cached_tables
from ..evidence import Evidence, gather_evidence
from ..formats.data_folder import FIRST_PASS_LANG, MEMORY_LANG, REFERENCES, DataFolder
from ..formats.model_folder import MODEL_FILE, TEACHER, export_of
from ..formats.tables import Tables
from ..generators import WordBoundaries
from ..generators.assembly import Assembly
from ..generators.base import Request
from ..localization.translator import Translator
from ..messages import NatlevError
from ..models.registered import LevenshteinModel
from ..modules.network import Encoded, Network
from ..options import GeneratorOptions
from ..registration import LOADERS
from .base import NatlevTask
from .checkpoints import import_user_dir, load_model
from .flags import TaskConfig
from .scorer import TransformerScorer


@register_task("natlev_fertility", dataclass=TaskConfig)
class FertilityTask(NatlevTask):
    kind = "fertility"
    unsupported = (*NatlevTask.unsupported, "draft_lang", "truncate_source")


_SAMPLED_SENTENCES = 5000
# Autocast rounds the output layer again for each block of rows.
_ROWS_IN_TRAINING = 1024


class TrainingTargets:
    """Each part is read only if roll-in asks for it."""

    def __init__(self, task: NatlevTask) -> None:
        self._task = task

    @cached_property
    def boundaries(self) -> WordBoundaries:
        folder = self._task.folder()
        return WordBoundaries.of(folder.joiners[1], folder.symbols[1])

    @cached_property
    def words(self) -> Sentences:
        targets = self._task.data().read(self._task.cfg.train_subset or "train")[1]
        sentences = targets.block(0, _SAMPLED_SENTENCES).sentences()
        return [word for sentence in sentences for word in self.boundaries.words(sentence)]

    @cached_property
    def tables(self) -> Tables:
        return cached_tables(self._task.data())

    def first_pass(self, model: LevenshteinModel, sources: Sentences) -> Sentences:
        # An untrained head asks for dozens of copies of each token, so the length has a limit.
        options = GeneratorOptions(max_len_a=5, max_len_b=5, first_pass_penalty=1)
        boundaries, tables = WordBoundaries(model.target_size, lambda token: 0), Tables()
        if model.cfg.rollin_search:
            options = replace(options, search=True, length_bonus=1)
            boundaries, tables = self.boundaries, self.tables
        generator = Assembly(TorchBackend(model), options, boundaries, None, tables).first_pass()
        return [ranked[0].tokens for ranked in generator.generate(list(map(Request, sources)))]

    @property
    def drafts_are_first_passes(self) -> bool:
        return self._task.cfg.draft_lang == FIRST_PASS_LANG

    def read(
        self,
        model: LevenshteinModel,
        encoded: Encoded,
        rows: list[int],
        sequences: Sentences,
        are_own: list[bool],
    ) -> Evidence:
        """A one-pass editor's reader, as in decoding."""
        backend = TorchBackend(model)
        backend.rows_at_once = max(backend.rows_at_once, _ROWS_IN_TRAINING)
        reading = backend.reader_pass(encoded, rows, sequences)
        return gather_evidence(reading, sequences, are_own, self.boundaries.flags)

    def __deepcopy__(self, memo: Any) -> "TrainingTargets":
        return self


@register_task("natlev_levenshtein", dataclass=TaskConfig)
class LevenshteinTask(NatlevTask):
    kind = "levenshtein"

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        edits_matches = not from_checkpoint and self.cfg.draft_lang == MEMORY_LANG
        if edits_matches and self.data().manifest.has_change_marks:
            cfg.change_marks = True
        teacher = None
        if getattr(cfg, "one_pass_edits", False) and not getattr(cfg, "reader_layers", 0):
            teacher = self._teacher_of_the_start()
            cfg.reader_layers = teacher.cfg.decoder_layers
            cfg.reader_ffn_embed_dim = teacher.cfg.decoder_ffn_embed_dim
        model = super().build_model(cfg, from_checkpoint)
        if isinstance(model, LevenshteinModel):
            model.target_text = TrainingTargets(self)
            if teacher is not None:
                model.copy_reader(teacher, str(self.cfg.start_from))
        return model

    def _teacher_of_the_start(self) -> Network:
        student = export_of(self.cfg.start_from) if self.cfg.start_from else None
        if student is None or student.manifest.teacher is None:
            raise NatlevError(
                "--one-pass-edits needs --start-from MODEL/model.pt, of a model with its teacher"
            )
        teacher: Network = load_network(student, f"{TEACHER}/{MODEL_FILE}")
        teacher.start_token = student.manifest.teacher.info.start_token
        return teacher

    def extra_sides(self, folder: DataFolder, split: str, pairs: Any) -> dict[str, Any]:
        sides, language = super().extra_sides(folder, split, pairs), self.cfg.draft_lang
        model = self.model_with_a_loss
        plants_errors = isinstance(model, LevenshteinModel) and model.cfg.rollin_planted
        if plants_errors and folder.has(split, REFERENCES) and folder.training_splits() == [split]:
            sides["references"] = self._side(folder, split, REFERENCES)
        if language is None:
            return sides
        if not folder.has(split, language):
            advice = "make them with `natlev prepare --draft-lang`"
            raise NatlevError(
                f"--draft-lang {language}: {folder.path} has none for {split}; {advice}"
            )
        if len(folder.read(split, folder.source_lang, language)[0]) != len(pairs):
            raise NatlevError(f"--draft-lang cannot be used with the numbered parts of {split}")
        return sides | {"drafts": self._side(folder, split, language)}

    def _side(self, folder: DataFolder, split: str, language: str) -> Any:
        return data_utils.load_indexed_dataset(str(folder.prefix(split, language)), self.tgt_dict)


class HubTranslator(Translator):
    """What `from_pretrained` gives: it also answers the calls that people make on a hub model."""

    @property
    def models(self) -> Any:
        return self.generator.models

    def eval(self) -> "HubTranslator":
        return self

    def translate(self, sentences: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sentences, str):
            return super().translate([sentences], *args, **kwargs)[0]
        return super().translate(sentences, *args, **kwargs)


LOADERS.update(plugin=import_user_dir, model=load_model)
LOADERS.update(teacher=TransformerScorer.load, translator=HubTranslator.load)
