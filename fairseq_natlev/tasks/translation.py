"""The two tasks that fairseq knows by name, and the loaders that the lower layers get."""

from typing import Any

from fairseq.data import data_utils
from fairseq.tasks import register_task

from ..backends.torch_loading import load_teachers_network
from ..formats.data_folder import MEMORY_LANG, REFERENCES, DataFolder
from ..formats.model_folder import export_of
from ..localization.translator import Translator
from ..messages import NatlevError
from ..models.extensions.one_pass import Reader
from ..models.registered import LevenshteinModel
from ..modules.network import Network
from ..registration import LOADERS
from .base import NatlevTask
from .checkpoints import import_user_dir, load_model
from .flags import TaskConfig
from .scorer import TransformerScorer


@register_task("natlev_fertility", dataclass=TaskConfig)
class FertilityTask(NatlevTask):
    kind = "fertility"
    unsupported = (*NatlevTask.unsupported, "draft_lang", "truncate_source")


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
        if teacher is not None:
            Reader(model).copy_from(teacher, str(self.cfg.start_from))
        return model

    def _teacher_of_the_start(self) -> Network:
        student = export_of(self.cfg.start_from) if self.cfg.start_from else None
        if student is None or student.manifest.teacher is None:
            raise NatlevError(
                "--one-pass-edits needs --start-from MODEL/model.pt, of a model with its teacher"
            )
        return load_teachers_network(student)

    def extra_sides(self, folder: DataFolder, split: str, pairs: Any) -> dict[str, Any]:
        sides = super().extra_sides(folder, split, pairs)
        language = self.cfg.draft_lang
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
