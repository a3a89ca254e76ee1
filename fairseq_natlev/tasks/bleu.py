"""BLEU and TER as validation metrics."""

import argparse
import json
import logging
from dataclasses import fields
from typing import Any

from fairseq import metrics
from fairseq.data import data_utils, encoders
from fairseq.dataclass.configs import GenerationConfig
from sacrebleu.metrics import BLEU
from torch import Tensor

from ..formats.data_folder import DataFolder
from ..messages import NatlevError, flag
from ..modules.network import unpad
from ..symbols import UNK
from ..text.metrics import bleu_metric, ter_metric
from .flags import HANDLED_ELSEWHERE, TaskConfig

logger = logging.getLogger(__name__)

_ORDERS = range(4)
_KEYS = (
    "_bleu_sys_len",
    "_bleu_ref_len",
    *(f"_bleu_counts_{order}" for order in _ORDERS),
    *(f"_bleu_totals_{order}" for order in _ORDERS),
)
_TER_KEYS = ("_ter_edits", "_ter_words")


class ValidBleu:
    """sacrebleu's, of decoded text against the references as the user gave them."""

    def __init__(self, cfg: TaskConfig, folder: DataFolder) -> None:
        self.cfg = cfg
        self.folder = folder
        self.arguments = _json_flag(cfg, "eval_bleu_args")
        usable = {option.name for option in fields(GenerationConfig)} - HANDLED_ELSEWHERE
        for name, value in self.arguments.items():
            if name not in usable or (name == "beam" and value != 1):
                raise NatlevError(f"--eval-bleu-args: {name} is not supported")
        languages = {"source_lang": cfg.source_lang, "target_lang": cfg.target_lang}
        settings = languages | _json_flag(cfg, "eval_bleu_detok_args")
        self.detokenizer = encoders.build_tokenizer(
            argparse.Namespace(tokenizer=cfg.eval_bleu_detok, **settings)
        )
        tokenizes = not cfg.eval_tokenized_bleu
        lowercase = folder.text_settings.lowercase
        self.metric = bleu_metric(folder.target_lang, tokenizes, lowercase)
        self.ter = ter_metric(folder.target_lang, tokenizes, cfg.ter_case_sensitive)
        self._references: dict[str, list[str]] = {}

    def statistics(self, sample: dict[str, Any], outputs: list[Tensor]) -> dict[str, int]:
        """A batch's counts, as plain numbers that workers can add up."""
        hypotheses = [self._finish(self.folder.as_text(unpad(ids[None])[0])) for ids in outputs]
        references = list(map(self._finish, self._references_of(sample)))
        if self.cfg.eval_bleu_print_samples:
            logger.info(
                "example hypothesis: %s\nexample reference: %s", hypotheses[0], references[0]
            )
        bleu = self.metric.corpus_score(hypotheses, [references])
        counts = (bleu.sys_len, bleu.ref_len, *bleu.counts, *bleu.totals)
        log = dict(zip(_KEYS, counts, strict=True))
        if self.cfg.eval_ter:
            ter = self.ter.corpus_score(hypotheses, [references])
            log |= {"_ter_edits": int(ter.num_edits), "_ter_words": int(ter.ref_length)}
        return log

    def _references_of(self, sample: dict[str, Any]) -> list[str]:
        split = sample["split"]
        folder = self.folder
        if split not in self._references:
            self._references[split] = (
                folder.references(split) if folder.knows_references(split) else []
            )
            if not self._references[split]:
                logger.warning(folder.inexact_bleu(split))
        known = self._references[split]
        rows = zip(sample["id"].tolist(), unpad(sample["target"]), strict=True)
        # An unknown token of a reference must not match one of a hypothesis.
        return [
            known[row] if row < len(known) else folder.as_text(ids).replace("<unk>", "UNKNOWN")
            for row, ids in rows
        ]

    def _finish(self, text: str) -> str:
        """fairseq's own flags serve where the text was cut before we saw it."""
        if not self.folder.text_settings.has_subwords:
            text = data_utils.post_process(text, self.cfg.eval_bleu_remove_bpe)
        if self.detokenizer and not self.folder.pipelines[1].reads_raw_text:
            text = self.detokenizer.decode(text)
        return text


def differs_in_generate(folder: DataFolder, split: str) -> bool:
    """Whether the references that fairseq-generate rebuilds from tokens are not the raw ones."""
    if not folder.has(split, folder.target_lang):
        return False
    if folder.pipelines[1].reads_raw_text or folder.respelled_path(split).exists():
        return True
    return any(UNK in block.tokens for block in folder.read(split)[1].blocks(10_000))


def _json_flag(cfg: TaskConfig, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(getattr(cfg, name)))
    except (ValueError, TypeError):
        raise NatlevError(f"{flag(name)} must be a JSON object") from None


def log_bleu(logging_outputs: list[dict[str, Any]]) -> None:
    """Unlike fairseq's, this counts batches whose hypotheses are all empty."""
    if not any(_KEYS[0] in log for log in logging_outputs):
        return
    for key in _KEYS:
        metrics.log_scalar_sum(key, int(sum(log.get(key, 0) for log in logging_outputs)))
    metrics.log_derived("bleu", _score)


def _score(meters: Any) -> float:
    system, reference, *counts = (int(meters[key].sum) for key in _KEYS)
    return float(
        round(BLEU.compute_bleu(counts[:4], counts[4:], system, reference, "exp").score, 2)
    )


def log_ter(logging_outputs: list[dict[str, Any]]) -> None:
    if not any(_TER_KEYS[0] in log for log in logging_outputs):
        return
    for key in _TER_KEYS:
        metrics.log_scalar_sum(key, int(sum(log.get(key, 0) for log in logging_outputs)))
    metrics.log_derived("ter", _edit_rate)


def _edit_rate(meters: Any) -> float:
    edits, words = (int(meters[key].sum) for key in _TER_KEYS)
    return round(100 * edits / max(1, words), 2)
