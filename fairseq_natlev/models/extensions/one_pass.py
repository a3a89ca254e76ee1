"""`--one-pass-edits`: edits from one pass of a *reader*, a frozen copy of the teacher's decoder.

The reader takes a whole sequence at once, and says after each token what it would write next. Small
heads learn from that which tokens to delete, and in which gaps to put the reader's token. A short
run cannot teach a decoder what is wrong with a text, but the teacher's knows already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...batches import Sentences
from ...edits.operations import as_batch, delete_tokens, gaps, rank_within_run, select, words
from ...evidence import EVIDENCE, WINDOW
from ...messages import NatlevError
from ...modules import Decoder, Embedder, Projection, TableProjection, send, to_device
from ...modules.network import Encoded, Network, pack, unpad
from ...modules.projection import with_scale
from ...modules.scoring import Prediction, best_classes
from ...symbols import BLANK, BOS, EOS, FIRST_WORD, PAD
from ..levenshtein import Batch, LevenshteinOutput, LevenshteinTransformer, Step
from .rollins import has_planted_errors

_WIDTH = 64
_LAYERS = 3
_STATE_DROPOUT = 0.2
_ITERATIONS = 3
"""A training step follows each draft for so many."""


class Judge(nn.Module):
    """Convolutions over the reader's states and the evidence, under the two heads."""

    def __init__(self, state_width: int) -> None:
        super().__init__()
        self.evidence = nn.Linear(EVIDENCE, _WIDTH)
        self.states = nn.Linear(state_width, _WIDTH, bias=False)
        # The states could tell the training sentences apart, so they start silent and learn slowly.
        self.states.weight = with_scale(torch.zeros(_WIDTH, state_width), 0.01)
        self.layers = nn.ModuleList(nn.Linear(WINDOW * _WIDTH, _WIDTH) for _ in range(_LAYERS))

    def forward(self, states: Tensor, evidence: Tensor, windows: Tensor) -> Tensor:
        """`windows` [T, WINDOW] holds the places around each token."""
        states = F.dropout(
            F.rms_norm(states, states.shape[1:], eps=1e-6), _STATE_DROPOUT, self.training
        )
        hidden = self.evidence(evidence.to(states.dtype)) + self.states(states)
        for layer in self.layers:
            hidden = hidden + layer(F.embedding(windows, F.gelu(hidden)).flatten(1))
        return F.gelu(hidden)


class _Pass(NamedTuple):
    deletion: Prediction
    placeholder: Prediction
    edited: Tensor
    """The batch after the expert's edits, or in some rows after the model's own."""


def add_reader(model: Any) -> None:
    """It also freezes all that the model had, and gives it small heads."""
    cfg = model.cfg
    shape = cfg.shape("decoder")
    shape = replace(shape, layers=cfg.reader_layers, ffn_width=cfg.reader_ffn_embed_dim)
    embed = model.decoder.embed
    if cfg.decoder_learned_pos:  # the student has trained its own
        embed = Embedder(embed.table, cfg.max_target_positions + 1, True, cfg.dropout)
    model.reader = Decoder(shape, embed, cfg.encoder_embed_dim, "earlier")
    model.reader_output = TableProjection(model.word_output.rows, bias=True)
    model.requires_grad_(False)
    model.judge = Judge(shape.width)
    model.deletion_head = Projection(_WIDTH, 2)
    model.placeholder_head = Projection(_WIDTH, 2)


@dataclass
class Reader:
    """The passes through the modules that `add_reader` gave to a model."""

    model: Any

    @torch.no_grad()
    def copy_from(self, teacher: Network, name: str) -> None:
        """Raises NatlevError unless the student, `name`, has kept the teacher's encoder."""
        ours = self.model.encoder.state_dict()
        theirs = teacher.encoder.state_dict()
        ours["embed.table"] = self.model.output_table[FIRST_WORD : self.model.target_size]
        # The blank started as </s>, so the reader writes it for the end of a line.
        theirs["embed.table"] = teacher.output_table[
            [EOS, *range(FIRST_WORD + 1, self.model.target_size)]
        ]
        is_kept = ours.keys() == theirs.keys() and all(
            torch.equal(ours[k], theirs[k]) for k in ours
        )
        if not is_kept or teacher.start_token != BOS:
            raise NatlevError(
                f"{name}: --one-pass-edits needs a student of T5 or Marian that was trained with "
                "--spare-slots, --freeze-encoder and --freeze-embeddings"
            )
        weights = teacher.decoder.state_dict()
        weights = {key: weights[key] for key in weights if key != "embed.table"}
        self.model.reader.load_state_dict(weights, strict=False)
        bias = self.model.reader_output.bias
        their_bias = teacher.word_output.bias
        assert bias is not None and their_bias is not None
        bias.copy_(their_bias)
        bias[BLANK] = their_bias[EOS]

    def states(
        self,
        encoded: Encoded,
        rows: Sequence[int],
        sequences: Sentences,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """[T, D]. Each has read its own token and those before it."""
        source_cache = self.model.reader.project_source(encoded.states, encoded.layout).select(rows)
        tokens, layout = pack(sequences, self.model.device)
        states = self.model.reader.embed(tokens, layout)
        return self.model.reader(states, layout, source_cache, attention=attention)

    def logits(self, states: Tensor) -> Tensor:
        return self.model.reader_output(states, self.model.output_table)

    def edit_logits(self, states: Tensor, evidence: Any, windows: Any) -> Tensor:
        """[T, 4]: keep or delete each token, and then insert nothing after it or one token."""
        evidence = send(torch.from_numpy(evidence), self.model.device)
        hidden = self.model.judge(states, evidence, to_device(windows, self.model.device))
        return torch.cat([self.model.deletion_head(hidden), self.model.placeholder_head(hidden)], 1)


class OnePassStep(Step):
    def encode(self, model: LevenshteinTransformer, sources: Sentences) -> Encoded:
        with model.as_in_decoding():
            return model.encode(sources)

    def imitate(
        self, model: LevenshteinTransformer, encoded: Encoded, batch: Batch
    ) -> LevenshteinOutput:
        random = batch.random
        # A user's draft is mostly right in its own way, so it is learned from people's references.
        is_planted = has_planted_errors(model, random)
        references = batch.sides.get("reference", batch.target)
        target = as_batch(unpad(select(is_planted, references.cpu(), batch.target.cpu())))
        is_own = ~is_planted & (batch.draft is None or model.training_text.drafts_are_first_passes)
        draft = None if batch.draft is None else as_batch(unpad(batch.draft))
        sequences = model.initial_sequences(encoded, target, draft, random)
        follows_itself = random.chance("own", model.cfg.rollin_own)
        passes: list[_Pass] = []
        rows = torch.arange(len(sequences))
        while len(rows) and len(passes) < _ITERATIONS:
            of_the_rows = target[rows], is_own[rows], follows_itself[rows]
            passes.append(self._pass(model, encoded, rows, sequences, *of_the_rows))
            edited = passes[-1].edited
            pairs = zip(unpad(sequences), unpad(edited), strict=True)
            has_changed = torch.tensor([before != after for before, after in pairs])
            sequences = edited[has_changed]
            rows = rows[has_changed]
        deletion = _joined([own.deletion for own in passes])
        placeholder = _joined([own.placeholder for own in passes])
        nothing = Prediction(deletion.logits[:0], deletion.labels[:0])  # the reader fills
        return LevenshteinOutput(deletion, placeholder, nothing, torch.zeros(()))

    def _pass(
        self,
        model: LevenshteinTransformer,
        encoded: Encoded,
        rows: Tensor,
        batch: Tensor,
        target: Tensor,
        is_own: Tensor,
        follows_itself: Tensor,
    ) -> _Pass:
        sequences = [[BOS, *tokens, EOS] for tokens in unpad(batch)]
        with model.as_in_decoding():
            read = model.training_text.read(
                model, encoded, rows.tolist(), sequences, is_own.tolist()
            )
        logits = Reader(model).edit_logits(read.states.clone(), read.evidence, read.windows)

        # The expert counts the gaps after its deletions. Here a kept token stands for its gap.
        actions = model.expert(batch, target)
        is_token = batch != PAD
        has_a_gap = F.pad(gaps(batch), (0, 1)) & ~actions.delete
        gap_numbers = (has_a_gap.cumsum(1) - 1).clamp(max=batch.shape[1] - 2)
        inserts = has_a_gap & (actions.placeholders.gather(1, gap_numbers) > 0)
        deletion, placeholder = (
            Prediction(
                logits[:, columns].index_select(0, model.places_of(where[is_token])),
                send(labels[where].long(), model.device),
            )
            for columns, where, labels in (
                (slice(0, 2), words(batch), actions.delete),
                (slice(2, 4), F.pad(gaps(batch), (0, 1)), inserts),
            )
        )

        chosen = best_classes(logits.detach().view(-1, 2, 2)).cpu().bool()
        deletes, fills = (torch.zeros_like(is_token).masked_scatter(is_token, c) for c in chosen.T)
        stays = batch.masked_fill(deletes & words(batch), PAD)
        added = batch.masked_scatter(is_token, torch.from_numpy(read.fills).long())
        added = added.masked_fill(~fills | (stays == PAD) | (stays == EOS), PAD)
        own = as_batch(unpad(torch.stack([stays, added], 2).flatten(1)))
        experts = delete_tokens(target, rank_within_run(actions.inserted) > 1)
        limit = model.info.target_limit
        edited = as_batch([row[:limit] for row in unpad(select(follows_itself, own, experts))])
        return _Pass(deletion, placeholder, edited)


def _joined(predictions: list[Prediction]) -> Prediction:
    logits = torch.cat([own.logits for own in predictions])
    return Prediction(logits, torch.cat([own.labels for own in predictions]))
