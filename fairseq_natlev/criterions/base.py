"""What the criterions share: one call of the model, summed fp32 losses, and the log."""

import contextlib
import math
from typing import Any, ClassVar

import torch
from fairseq import metrics
from fairseq.criterions import FairseqCriterion
from torch import Tensor

from ..modules.config import require_range
from ..modules.presets import preset_values
from ..modules.scoring import Prediction, SoftPrediction, best_classes, smoothed_cross_entropy
from .config import CriterionConfig, usual_values

Log = dict[str, Any]


class NatlevCriterion(FairseqCriterion):
    kind: ClassVar[str]
    heads: ClassVar[tuple[str, ...]]
    extra_heads: ClassVar[tuple[str, ...]] = ("fertility", "copy")
    """Those that a model's output may list beyond `heads`."""
    counters: ClassVar[tuple[str, ...]]
    """Logged as sums."""
    sentence_means: ClassVar[tuple[str, ...]] = ()
    extra_losses: ClassVar[tuple[str, ...]] = ("encoder_error",)
    """Those that a model's output may name. They are logged like `sentence_means`."""

    cfg: Any
    """Its `CriterionConfig`, with a value for every setting."""

    def __init__(self, cfg: CriterionConfig, task: Any) -> None:
        super().__init__(task)
        self.cfg = cfg
        self.usual = usual_values(getattr(self, "__dataclass", None) or CriterionConfig)
        preset = preset_values(self.kind, task.cfg.preset)
        for name, usual in self.usual.items():
            if getattr(cfg, name) is None:
                setattr(cfg, name, preset.get(name, usual))
        require_range(cfg, 0, 1, "label_smoothing")

    def model_inputs(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Hook: arguments for the model beyond source, target and randomness."""
        return {side: sample[side] for side in ("draft", "fertilities") if side in sample}

    def loss(self, output: Any, log: Log) -> Tensor:
        """Hook: the batch's summed loss. fairseq divides it by `log["sample_size"]`."""
        raise NotImplementedError

    def forward(
        self, model: Any, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, Log]:
        target = sample["target"]
        precision: Any = contextlib.nullcontext()
        if self.task.cfg.bf16_autocast:
            precision = torch.autocast(target.device.type, torch.bfloat16)
        ids = sample["id"]
        inputs = self.model_inputs(sample)
        if "on_host" in sample:
            ids = sample["on_host"].ids
            inputs["on_host"] = sample["on_host"]
        with precision:
            random = self.task.random_for(ids, model)
            output = model(sample["net_input"]["src_tokens"], target, random, **inputs)
        log = self.empty_log(target.device)
        size = len(target) if self.cfg.sentence_avg else sample["ntokens"]
        log["sample_size"] = size
        loss = self.loss(output, log)
        for name, prediction, is_smoothed in getattr(output, "extra_heads", ()):
            smoothing = self.cfg.label_smoothing if is_smoothed else 0.0
            loss = loss + self.head_loss(name, prediction, log, smoothing)
        for name, extra in getattr(output, "extra_losses", {}).items():
            log[name] = extra.detach()
            loss = loss + extra
        log.update(loss=loss.detach().clone(), ntokens=sample["ntokens"], nsentences=len(target))
        return loss, size, log

    @classmethod
    def empty_log(cls, device: torch.device | None = None) -> Log:
        """Every worker must log the same keys, of the same types, in the same order."""
        heads = (*cls.heads, *cls.extra_heads)
        per_head = [f"{head}_{part}" for head in heads for part in ("loss", "correct")]
        tensors = ["loss", *per_head, *cls.sentence_means, *cls.extra_losses]
        counts = ["sample_size", "ntokens", "nsentences", *(f"{h}_count" for h in heads)]
        zero = torch.zeros((), device=device)
        return dict.fromkeys(tensors, zero) | dict.fromkeys([*counts, *cls.counters], 0)

    @staticmethod
    def head_loss(
        name: str, prediction: Prediction | SoftPrediction, log: Log, smoothing: float = 0.0
    ) -> Tensor:
        logits = prediction.logits
        labels = prediction.labels
        if isinstance(prediction, SoftPrediction):
            losses = smoothed_cross_entropy(
                logits, prediction.classes, smoothing, prediction.shares
            )
        else:
            losses = smoothed_cross_entropy(logits, labels, smoothing)
        loss, log[f"{name}_loss"] = losses
        log[f"{name}_correct"] = (best_classes(logits.detach()) == labels).sum()
        log[f"{name}_count"] = len(labels)
        return loss

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[Log]) -> None:
        total = _totals(logging_outputs, list(cls.empty_log()))

        def log_mean(name: str, value: float, count: float, digits: int = 3) -> None:
            metrics.log_scalar(name, value / max(count, 1), count, round=digits)

        log_mean("loss", total["loss"] / math.log(2), total["sample_size"])
        for head in dict.fromkeys([*cls.heads, *cls.extra_heads]):
            if head not in cls.heads and not total[f"{head}_count"]:
                continue
            log_mean(f"{head}_loss", total[f"{head}_loss"] / math.log(2), total[f"{head}_count"])
            log_mean(f"{head}_accuracy", 100 * total[f"{head}_correct"], total[f"{head}_count"], 1)
        for name in (*cls.sentence_means, *filter(total.get, cls.extra_losses)):
            log_mean(name, total[name], total["nsentences"])
        for name in cls.counters:
            metrics.log_scalar_sum(name, total[name])

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _totals(logs: list[Log], keys: list[str]) -> dict[str, float]:
    """The tensors of all the logs reach the host in one transfer."""
    totals = dict.fromkeys(keys, 0.0)
    entries = [(key, log[key]) for log in logs for key in keys if key in log]
    remote = [value for _, value in entries if torch.is_tensor(value) and not value.is_cpu]
    fetched = iter(torch.stack([value.double() for value in remote]).tolist() if remote else ())
    for key, value in entries:
        is_remote = torch.is_tensor(value) and not value.is_cpu
        totals[key] += next(fetched) if is_remote else float(value)
    return totals
