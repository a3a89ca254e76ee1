"""What both tasks do: load data, check the command line, own the teacher and build generators."""

import argparse
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar

import torch
from fairseq import utils
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from ..criterions.config import usual_values
from ..edits.randomness import SentenceRandom
from ..formats.data_folder import DataFolder
from ..formats.fertilities import JoinedFertilities
from ..formats.folder import Folder
from ..formats.manifests import check_dictionaries, check_direction, checkpoint_stamp
from ..formats.model_folder import export_of, open_folder
from ..messages import NatlevError, flag
from ..models.registered import NatlevModel
from ..modules.config import NetworkSettings
from ..modules.network import Vocabularies
from ..modules.presets import changes_to_the_paper, preset_values
from ..processes import keep_freed_memory
from ..symbols import EOS, UNK
from . import bleu, flags
from .dataset import PairDataset, TextDictionary, usable_rows
from .decoding import FairseqGenerator, build_generator
from .flags import TASK_OPTIONS, TaskConfig
from .scorer import TransformerScorer, is_teacher
from .spelling import Spelling
from .starting import Start
from .training_targets import TrainingTargets

logger = logging.getLogger(__name__)


class NatlevTask(TranslationTask):
    kind: ClassVar[str]
    unsupported: ClassVar[tuple[str, ...]] = (
        "load_alignments",
        "left_pad_target",
        "num_batch_buckets",
    )
    cfg: TaskConfig

    def __init__(self, cfg: TaskConfig, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        # Taken now, because fairseq-generate adds words to the dictionary while it scores.
        self.vocabularies = Vocabularies.of(src_dict.symbols, tgt_dict.symbols)
        self._symbols = [list(src_dict.symbols), list(tgt_dict.symbols)]
        self._limits = (cfg.max_source_positions, cfg.max_target_positions)
        self._generation: Any = None
        self._valid_bleu: bleu.ValidBleu | None = None
        self.model_in_training: NatlevModel | None = None
        self.model_with_a_loss: NatlevModel | None = None
        """That one, or the one that fairseq-validate has loaded."""
        self._loaded: list[Any] = []

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        flags.adjust_parser(parser)

    @classmethod
    def setup_task(cls, cfg: TaskConfig, **kwargs: Any) -> "NatlevTask":
        cls._refuse_changed(cfg, cls.unsupported, f"is not supported by natlev_{cls.kind}")
        if str(cfg.teacher_init) != "none" and cfg.teacher is None:
            raise NatlevError("--teacher-init needs --teacher")
        folder = open_folder(utils.split_paths(cfg.data)[0], cfg.source_lang, cfg.target_lang)
        cfg.source_lang = folder.source_lang
        cfg.target_lang = folder.target_lang
        preset_values(cls.kind, cfg.preset)  # refuses one that this kind lacks
        folder.vocabularies  # noqa: B018 - what export would refuse is refused before training
        return super().setup_task(cfg, **kwargs)  # type: ignore[no-any-return]

    @classmethod
    def load_dictionary(cls, filename: str) -> Dictionary:
        return TextDictionary.load(filename)  # type: ignore[no-any-return]

    @staticmethod
    def _refuse_changed(cfg: TaskConfig, names: Sequence[str], reason: str) -> None:
        for option in fields(TaskConfig):
            if option.name in names and getattr(cfg, option.name) != option.default:
                raise NatlevError(f"{flag(option.name)} {reason}")

    def folder(self, epoch: int = 1) -> Folder:
        paths = utils.split_paths(self.cfg.data)
        path = paths[(epoch - 1) % len(paths)]
        return open_folder(path, self.cfg.source_lang, self.cfg.target_lang)

    def data(self, epoch: int = 1) -> DataFolder:
        if not isinstance(folder := self.folder(epoch), DataFolder):
            raise NatlevError(f"{folder.path}: is a model, and this command needs a data folder")
        return folder

    @cached_property
    def teacher(self) -> TransformerScorer | None:
        return TransformerScorer.load(self.cfg.teacher, self.folder()) if self.cfg.teacher else None

    def state_dict(self) -> dict[str, Any]:
        return checkpoint_stamp(self._symbols, self._languages)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        check_dictionaries(state_dict, self._symbols, "the checkpoint")
        if self.model_in_training is None:  # training may go on with another pair
            check_direction(state_dict, self._languages, "the checkpoint")

    @property
    def _languages(self) -> tuple[str, str]:
        return str(self.cfg.source_lang), str(self.cfg.target_lang)

    # Data

    def extra_sides(self, folder: DataFolder, split: str, pairs: Any) -> dict[str, Any]:
        """Drafts or fertilities, as arguments for `PairDataset`."""
        model = self.model_with_a_loss
        if model is None or not model.info.has_fertility_pass or model.info.uniform_copy:
            return {}
        if model.info.edits_in_one_pass:  # its fertility pass is frozen
            return {}
        splits = [split]
        if len(pairs) > len(folder.read(split)[0]):
            numbered = (f"{split}{number}" for number in itertools.count(1))
            splits += itertools.takewhile(folder.splits().__contains__, numbered)
        repeats = self.cfg.upsample_primary if len(splits) > 1 else 1
        return {"fertilities": JoinedFertilities(folder, splits, repeats)}

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any
    ) -> None:
        for_training = split == self.cfg.train_subset and self.model_in_training is not None
        folder = self.data(epoch if split == self.cfg.train_subset else 1)
        is_mapped = str(self.cfg.dataset_impl) in ("None", "mmap")
        if is_mapped and folder.has(split, folder.target_lang):
            folder.read(split)  # explains cut files and unequal sides
        try:
            super().load_dataset(split, epoch, combine)
        except FileNotFoundError:
            raise NatlevError(f"{folder.path}: has no {split} split for {folder.pair}") from None
        pairs = self.datasets[split]
        extras = self.extra_sides(folder, split, pairs)
        self.datasets[split] = PairDataset(pairs, self._limits, split, for_training, **extras)
        if self.model_with_a_loss is None and is_mapped and bleu.differs_in_generate(folder, split):
            logger.warning(
                "fairseq scores %s against its tokens, so its BLEU cannot equal sacrebleu's on the "
                "raw references; score the output of `natlev translate` for that",
                split,
            )

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> PairDataset:
        pairs = super().build_dataset_for_inference(src_tokens, src_lengths, constraints)
        return PairDataset(pairs, self._limits, "input buffer")

    def get_interactive_tokens_and_lengths(
        self, lines: list[str], encode_fn: Callable[[str], str]
    ) -> tuple[list[Tensor], list[int]]:
        reason = "has no effect in fairseq-interactive; use fairseq-generate or natlev translate"
        self._refuse_changed(self.cfg, ["draft_lang", "truncate_source"], reason)
        for name in ("print_step", "retain_iter_history", "prefix_size"):
            if getattr(self._generation, name, None):
                raise NatlevError(f"{flag(name)} {reason}")
        sentences, lengths = super().get_interactive_tokens_and_lengths(lines, encode_fn)
        for tokens in sentences:
            tokens[:-1][tokens[:-1] <= EOS] = UNK  # a typed <pad> or </s> is text
        return sentences, lengths

    # Training

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        start = Start(self)
        if not from_checkpoint and start.is_from_the_hub and not getattr(cfg, "prompt_ids", ""):
            cfg.prompt_ids = start.prompt_ids()
        model = FairseqTask.build_model(self, cfg, from_checkpoint)
        for name in ("fp16", "amp") if isinstance(model, NatlevModel) else ():
            if model.cfg.t5_layers and getattr(self.cfg, name):
                advice = "train with --bf16-autocast, or drop it"
                raise NatlevError(f"T5 overflows with {flag(name)}; {advice}")
        if from_checkpoint and is_teacher(model):
            model._register_load_state_dict_pre_hook(self._check_teachers_size)
        if from_checkpoint:
            self._loaded.append(model)
            self._take_the_models_limits()
            return model
        if not isinstance(model, NatlevModel):
            raise NatlevError(
                f"--task natlev_{self.kind} needs an --arch natlev_{self.kind}[_SIZE]"
            )
        self.model_in_training = self.model_with_a_loss = model
        keep_freed_memory()
        start.give_weights(model)
        self._begin_validating(model)
        return model

    def _take_the_models_limits(self) -> None:
        """A flag can only lower them."""
        for side, name in enumerate(flags.LENGTH_LIMITS):
            limits = [model.max_positions()[side] for model in self._loaded]
            if name in self.cfg.given_generation_flags.split():
                limits.append(getattr(self.cfg, name))
            setattr(self.cfg, name, min(limits))
        self._limits = (self.cfg.max_source_positions, self.cfg.max_target_positions)

    def _begin_validating(self, model: NatlevModel) -> None:
        if not self.cfg.eval_ter:
            self._refuse_changed(self.cfg, ["ter_case_sensitive"], "needs --eval-ter")
        if self.cfg.eval_bleu or self.cfg.eval_ter:
            self._valid_bleu = bleu.ValidBleu(self.cfg, self.data())
            # In training, this refuses bad options now, and not after an epoch.
            self.begin_valid_epoch(0 if self.model_in_training else 1, model)
        else:
            self._refuse_changed(self.cfg, TASK_OPTIONS, "has no effect without --eval-bleu")

    def _check_teachers_size(self, weights: dict[str, Tensor], *_: Any) -> None:
        for side, symbols in zip(("encoder", "decoder"), self._symbols, strict=True):
            size = len(weights.get(f"{side}.embed_tokens.weight", symbols))
            if size != len(symbols):
                sizes = f"{size} entries, but the data's has {len(symbols)}"
                raise NatlevError(f"the dictionary of the teacher in --path has {sizes}")

    @cached_property
    def training_text(self) -> TrainingTargets:
        return TrainingTargets(self)

    def begin_valid_epoch(self, epoch: int, model: Any) -> None:
        """The generator is made anew: the model has changed, and may have moved to a GPU."""
        if self._valid_bleu is not None:
            given = self._valid_bleu.arguments
            # A teacher that only gives the first weights must not slow validation down.
            reranks = (
                given.get("iter_decode_with_beam", 1) > 1 or self.cfg.fertility_decoding == "npd"
            )
            self.sequence_generator = self._generator(
                [self.model_with_a_loss],
                argparse.Namespace(**given),
                self.teacher if reranks else None,
                calibrates=epoch > 0,
            )

    def build_criterion(self, cfg: Any) -> Any:
        if self.model_with_a_loss is None and self._loaded:  # only fairseq-validate asks for one
            self.model_with_a_loss = self._loaded[0]
            self._begin_validating(self._loaded[0])
        criterion = super().build_criterion(cfg)
        if getattr(criterion, "kind", None) != self.kind:
            name = getattr(cfg, "_name", None) or getattr(cfg, "criterion", cfg)
            raise NatlevError(
                f"--criterion {name} does not fit: pass --criterion natlev_{self.kind}"
            )
        # Whatever needs the teacher has loaded it by now.
        is_used = "teacher" in vars(self) or str(self.cfg.teacher_init) != "none"
        if self.model_in_training and self.cfg.teacher and not is_used:
            raise NatlevError("--teacher has no effect here without --teacher-init")
        if self.model_in_training is not None:
            logger.info(self._description(self.model_in_training, criterion))
        return criterion

    def _description(self, model: NatlevModel, criterion: Any) -> str:
        """Which model trains. Its size is in fairseq's own lines."""
        of_the_size = {option.name for option in fields(NetworkSettings)}
        of_the_size -= {"t5_layers", "freeze_encoder", "freeze_embeddings"}
        if self.cfg.draft_lang is None:
            of_the_size.add("draft_dropout")
        usual = usual_values(model.config_class)
        settings = {name: getattr(model.cfg, name) for name in usual if name not in of_the_size}
        settings |= {name: getattr(criterion.cfg, name) for name in criterion.usual}
        changes = changes_to_the_paper(self.kind, settings, usual | criterion.usual)
        if not changes:
            return f"training {model.name} as in its paper, with no extension"
        return f"training {model.name}, which differs from its paper by: {', '.join(changes)}"

    def random_for(self, sentence_ids: Tensor, model: Any) -> SentenceRandom:
        """Validation always meets the same states, so that its losses can be compared."""
        update = model.num_updates if model.training else -1
        return SentenceRandom.for_update(sentence_ids, self.cfg.seed, update)

    def train_step(self, *args: Any, **kwargs: Any) -> Any:
        torch.set_flush_denormal(True)  # a softmax makes such numbers, and a CPU is slow at them
        try:
            return super().train_step(*args, **kwargs)
        finally:
            torch.set_flush_denormal(False)

    def valid_step(
        self, sample: dict[str, Any], model: Any, criterion: Any
    ) -> tuple[Any, int, Any]:
        model.eval()
        loss = torch.zeros(())
        size = 0
        log = criterion.empty_log(sample["id"].device)
        if (usable := usable_rows(sample)) is not None:
            loss, size, log = FairseqTask.valid_step(self, usable, model, criterion)
        if self._valid_bleu is not None:
            found = self.inference_step(self.sequence_generator, [model], sample)
            log |= self._valid_bleu.statistics(sample, [ranked[0]["tokens"] for ranked in found])
        return loss, size, log

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        bleu.log_bleu(logging_outputs)
        bleu.log_ter(logging_outputs)

    # Decoding

    def build_generator(self, models: Sequence[Any], args: Any, **_: Any) -> FairseqGenerator:
        self._refuse_changed(self.cfg, ["bf16_autocast"], "is for training; decode with --fp16")
        self._generation = args
        students = list(models)
        if isinstance(students[0], NatlevModel):
            flags.check_model_overrides(self.cfg.model_overrides, students[0].cfg)
        if getattr(args, "iter_decode_with_external_reranker", False):
            if len(students) < 2 or self.cfg.teacher:
                raise NatlevError(
                    "--iter-decode-with-external-reranker takes the teacher as the last --path, "
                    "after the model and in place of --teacher"
                )
            teacher = TransformerScorer(students.pop(), "--iter-decode-with-external-reranker")
            return self._generator(students, args, teacher)
        if self.teacher is not None and isinstance(students[0], NatlevModel):
            self.teacher.to(students[0].device, students[0].output_table.dtype)
        return self._generator(students, args, self.teacher)

    def _generator(
        self,
        models: list[Any],
        args: Any,
        teacher: TransformerScorer | None,
        calibrates: bool = True,
    ) -> FairseqGenerator:
        for model in models:
            if is_teacher(model):
                raise NatlevError("a teacher in --path needs --iter-decode-with-external-reranker")
            if not isinstance(model, NatlevModel):
                raise NatlevError("--path holds a stock model; convert it with `natlev export`")
        given = flags.given_options(args, self.cfg, self.kind)
        export = None
        paths = self.cfg.path
        if paths and self.model_in_training is None:
            export = export_of(utils.split_paths(paths)[0])
        if teacher is not None:
            teacher.follow(models[0].device)
        folder = self.folder()
        generator = build_generator(
            models, given, self.cfg.seed, folder, export, teacher, calibrates
        )
        if self.cfg.draft_lang is None:
            generator.check_can_start_from_nothing("--draft-lang")
        return FairseqGenerator(
            generator,
            wants_history=getattr(args, "retain_iter_history", False),
            wants_constraints=bool(getattr(args, "constraints", None)),
            wants_links=bool(getattr(args, "print_alignment", None)),
            spelling=None if self.model_with_a_loss else Spelling(self.tgt_dict, folder, export),
        )
