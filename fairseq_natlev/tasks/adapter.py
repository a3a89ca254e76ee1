"""Our generators behind the interface that fairseq-generate and fairseq-interactive call."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.token_generation_constraints import unpack_constraints
from torch import Tensor

from ..errors import NatlevError
from ..generators.base import Generator
from ..generators.hypotheses import Hypothesis, Request, TokenStep
from ..modules.network import unpad
from ..symbols import BOS, EOS, PAD, UNK

logger = logging.getLogger(__name__)


@dataclass
class FairseqGenerator:
    generator: Generator
    wants_history: bool = False
    wants_constraints: bool = False
    eos = EOS
    symbols_to_strip_from_output = frozenset({BOS, EOS})

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        if self.wants_constraints and constraints is None:
            raise NatlevError("--constraints works in fairseq-interactive, which can read them")
        requests = [Request(source) for source in unpad(sample["net_input"]["src_tokens"])]
        if "draft" in sample:
            for request, draft in zip(requests, unpad(sample["draft"]), strict=True):
                request.draft, request.whole_words = draft, True
        if prefix_tokens is not None:
            for request, prefix in zip(requests, prefix_tokens.tolist(), strict=True):
                request.prefix = [token for token in prefix if token != PAD]
        if constraints is not None:
            for request, packed in zip(requests, constraints.cpu(), strict=True):
                terms = (term.tolist() for term in unpack_constraints(packed))
                request.terms = [[max(token, UNK) for token in term] for term in terms]
                if any(UNK in term for term in request.terms):
                    logger.warning(
                        "a constraint is not in the dictionary; `natlev translate` keeps such"
                    )
        for row, request in enumerate(requests):
            if not self.generator.fits(request):
                name = f"sentence {int(sample['id'][row])}" if "id" in sample else "a sentence"
                logger.warning("%s is too long for the model; its output is left empty", name)
        results = self.generator.generate(requests, self.wants_history)
        return [[self._as_dictionary(hypothesis) for hypothesis in ranked] for ranked in results]

    def _as_dictionary(self, hypothesis: Hypothesis) -> dict[str, Any]:
        # Made outside inference mode, because fairseq divides the scores in place.
        return {
            "tokens": torch.tensor([*hypothesis.tokens, EOS]),
            "score": hypothesis.score,
            "positional_scores": torch.tensor(hypothesis.token_scores),
            "steps": max(0, hypothesis.iterations - 1),  # as in fairseq: those after the first
            "alignment": None,
            "attention": None,
            "history": [{"tokens": self._after(step)} for step in hypothesis.steps],
        }

    def _after(self, step: TokenStep) -> Tensor:
        """The target sequence after a step. Placeholders show as <unk>, as in stock fairseq."""
        marked = list(zip(step.tokens, step.marks, strict=True))
        tokens: Sequence[int] = step.tokens
        if step.action == "delete":
            tokens = [token for token, deleted in marked if not deleted]
        elif step.action == "insert":
            tokens = [UNK if new else token for token, new in marked]
        elif step.action == "fertility":
            tokens = [UNK] * sum(step.marks)
        return torch.tensor([*tokens, EOS])
