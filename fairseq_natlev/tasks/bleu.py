"""BLEU as a validation metric."""

from typing import Any

from fairseq import metrics
from sacrebleu.metrics import BLEU

_ORDERS = range(4)
_KEYS = (
    "_bleu_sys_len",
    "_bleu_ref_len",
    *(f"_bleu_counts_{order}" for order in _ORDERS),
    *(f"_bleu_totals_{order}" for order in _ORDERS),
)


def statistics(bleu: Any) -> dict[str, int]:
    """A batch's counts, as plain numbers that workers can add up."""
    return dict(zip(_KEYS, (bleu.sys_len, bleu.ref_len, *bleu.counts, *bleu.totals), strict=True))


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
