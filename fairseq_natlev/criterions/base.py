"""What the criterions share: one call of the model, summed fp32 losses, and the log."""

import contextlib
import math
from typing import Any, ClassVar

import torch
from fairseq import metrics
from fairseq.criterions import FairseqCriterion
from torch import Tensor

from ..models.base import Prediction
from ..models.config import require_range
from ..modules.scoring import best_classes, smoothed_cross_entropy
from .config import CriterionConfig

Log = dict[str, Any]


class NatlevCriterion(FairseqCriterion):
    kind: ClassVar[str]
    heads: ClassVar[tuple[str, ...]]
    counters: ClassVar[tuple[str, ...]]
    """Logged as sums."""
    sentence_means: ClassVar[tuple[str, ...]] = ()
    uses_teacher: ClassVar[bool] = False

    def __init__(self, cfg: CriterionConfig, task: Any) -> None:
        super().__init__(task)
        self.cfg = cfg
        require_range(cfg, 0, 1, "label_smoothing")

    def model_inputs(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Arguments for the model beyond source, target and randomness."""
        raise NotImplementedError

    def loss(self, output: Any, log: Log) -> Tensor:
        raise NotImplementedError

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        target = sample["target"]
        precision: Any = contextlib.nullcontext()
        if self.task.cfg.bf16_autocast:
            precision = torch.autocast(target.device.type, torch.bfloat16)
        with precision:
            output = model(
                sample["net_input"]["src_tokens"],
                target,
                self.task.random_for(sample["id"], model),
                **self.model_inputs(sample),
            )
        log = self.empty_log()
        loss = self.loss(output, log)
        size = len(target) if self.cfg.sentence_avg else sample["ntokens"]
        log.update(
            loss=loss.detach().clone(),
            sample_size=size,
            ntokens=sample["ntokens"],
            nsentences=len(target),
        )
        return loss, size, log

    @classmethod
    def empty_log(cls) -> Log:
        """Every worker must log the same keys in the same order."""
        per_head = [f"{head}_{part}" for head in cls.heads for part in ("loss", "correct", "count")]
        totals = ["loss", "sample_size", "ntokens", "nsentences"]
        return dict.fromkeys([*totals, *per_head, *cls.counters, *cls.sentence_means], 0)

    @staticmethod
    def head_loss(name: str, prediction: Prediction, log: Log, smoothing: float = 0.0) -> Tensor:
        logits, labels = prediction
        loss, log[f"{name}_loss"] = smoothed_cross_entropy(logits, labels, smoothing)
        log[f"{name}_correct"] = (best_classes(logits.detach()) == labels).sum()
        log[f"{name}_count"] = len(labels)
        return loss

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        total = {
            key: float(sum(log.get(key, 0) for log in logging_outputs)) for key in cls.empty_log()
        }

        def log_mean(name: str, value: float, count: float, digits: int = 3) -> None:
            metrics.log_scalar(name, value / max(count, 1), count, round=digits)

        log_mean("loss", total["loss"] / math.log(2), total["sample_size"])
        for head in cls.heads:
            log_mean(f"{head}_loss", total[f"{head}_loss"] / math.log(2), total[f"{head}_count"])
            log_mean(f"{head}_accuracy", 100 * total[f"{head}_correct"], total[f"{head}_count"], 1)
        for name in cls.sentence_means:
            log_mean(name, total[name], total["nsentences"])
        for name in cls.counters:
            metrics.log_scalar_sum(name, total[name])

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
