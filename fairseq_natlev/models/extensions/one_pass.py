"""`--one-pass-edits`: edits from one pass of a *reader*, a frozen copy of the teacher's decoder.

The reader takes a whole sequence at once, and says after each token what it would write next. Small
heads learn from that which tokens to delete, and in which gaps to put the reader's token. A short
run cannot teach a decoder what is wrong with a text, but the teacher's knows already.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...batches import Sentences
from ...edits.operations import as_batch, delete_tokens, gaps, rank_within_run, select, words
from ...edits.randomness import SentenceRandom
from ...evidence import EVIDENCE, WINDOW
from ...messages import NatlevError
from ...modules import Decoder, Embedder, Projection, TableProjection, send, to_device
from ...modules.config import LevenshteinSettings
from ...modules.network import Encoded, Network, Vocabularies, pack, unpad
from ...modules.projection import with_scale
from ...modules.scoring import Prediction, best_classes
from ...symbols import BLANK, BOS, EOS, FIRST_WORD, PAD
from ..levenshtein import LevenshteinOutput
from .first_pass import FirstPass

_WIDTH, _LAYERS, _STATE_DROPOUT = 64, 3, 0.2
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


class _Step(NamedTuple):
    deletion: Prediction
    placeholder: Prediction
    edited: Tensor
    """The batch after the expert's edits, or in some rows after the model's own."""


class OnePassEdits(FirstPass):
    cfg: LevenshteinSettings

    def __init__(self, cfg: LevenshteinSettings, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies)
        if not cfg.one_pass_edits:
            return
        shape = cfg.shape("decoder")
        shape = replace(shape, layers=cfg.reader_layers, ffn_width=cfg.reader_ffn_embed_dim)
        embed = self.decoder.embed
        if cfg.decoder_learned_pos:  # the student has trained its own
            embed = Embedder(embed.table, cfg.max_target_positions + 1, True, cfg.dropout)
        self.reader = Decoder(shape, embed, cfg.encoder_embed_dim, "earlier")
        self.reader_output = TableProjection(self.word_output.rows, bias=True)
        self.requires_grad_(False)
        self.judge = Judge(shape.width)
        self.deletion_head, self.placeholder_head = Projection(_WIDTH, 2), Projection(_WIDTH, 2)

    def abilities(self) -> dict[str, Any]:
        changes = {"edits_in_one_pass": True, "max_insertions": 1}
        return super().abilities() | (changes if self.cfg.one_pass_edits else {})

    @torch.no_grad()
    def copy_reader(self, teacher: Network, name: str) -> None:
        """Raises NatlevError unless the student, `name`, has kept the teacher's encoder."""
        ours, theirs = self.encoder.state_dict(), teacher.encoder.state_dict()
        ours["embed.table"] = self.output_table[FIRST_WORD : self.target_size]
        # The blank started as </s>, so the reader writes it for the end of a line.
        theirs["embed.table"] = teacher.output_table[
            [EOS, *range(FIRST_WORD + 1, self.target_size)]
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
        self.reader.load_state_dict(weights, strict=False)
        bias, their_bias = self.reader_output.bias, teacher.word_output.bias
        assert bias is not None and their_bias is not None
        bias.copy_(their_bias)
        bias[BLANK] = their_bias[EOS]

    def reader_states(
        self,
        encoded: Encoded,
        rows: list[int],
        sequences: Sentences,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """[T, D]. Each has read its own token and those before it."""
        source_cache = self.reader.project_source(encoded.states, encoded.layout).select(rows)
        tokens, layout = pack(sequences, self.device)
        states = self.reader.embed(tokens, layout)
        return self.reader(states, layout, source_cache, attention=attention)

    def reader_logits(self, states: Tensor) -> Tensor:
        return self.reader_output(states, self.output_table)

    def edit_logits(self, states: Tensor, evidence: Any, windows: Any) -> Tensor:
        """[T, 4]: keep or delete each token, and then insert nothing after it or one token."""
        evidence = send(torch.from_numpy(evidence), self.device)
        hidden = self.judge(states, evidence, to_device(windows, self.device))
        return torch.cat([self.deletion_head(hidden), self.placeholder_head(hidden)], 1)

    def encode(self, sources: Sentences) -> Encoded:
        if not self.cfg.one_pass_edits:
            return super().encode(sources)
        with self.as_in_decoding():
            return super().encode(sources)

    def imitate(
        self,
        encoded: Encoded,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None,
        **sides: Any,
    ) -> LevenshteinOutput:
        if not self.cfg.one_pass_edits:
            return super().imitate(encoded, target, random, draft, **sides)
        # A user's draft is mostly right in its own way, so it is learned from people's references.
        is_planted = self.has_planted_errors(random)
        target = select(is_planted, sides.get("reference", target).cpu(), target.cpu())
        target = as_batch(unpad(target))
        is_own = ~is_planted & (draft is None or self.target_text.drafts_are_first_passes)
        draft = None if draft is None else as_batch(unpad(draft))
        batch = self.initial_sequences(encoded, target, draft, random)
        follows_itself = random.chance("own", self.cfg.rollin_own)
        steps, rows = list[_Step](), torch.arange(len(batch))
        while len(rows) and len(steps) < _ITERATIONS:
            step = self._step(
                encoded, rows, batch, target[rows], is_own[rows], follows_itself[rows]
            )
            steps.append(step)
            has_changed = torch.tensor([*map(list.__ne__, unpad(batch), unpad(step.edited))])
            batch, rows = step.edited[has_changed], rows[has_changed]
        deletion, placeholder = (
            Prediction(*map(torch.cat, zip(*head, strict=True)))
            for head in ([step.deletion for step in steps], [step.placeholder for step in steps])
        )
        nothing = Prediction(deletion.logits[:0], deletion.labels[:0])  # the reader fills
        return LevenshteinOutput(deletion, placeholder, nothing, torch.zeros(()))

    def _step(
        self,
        encoded: Encoded,
        rows: Tensor,
        batch: Tensor,
        target: Tensor,
        is_own: Tensor,
        follows_itself: Tensor,
    ) -> _Step:
        sequences = [[BOS, *tokens, EOS] for tokens in unpad(batch)]
        with self.as_in_decoding():
            read = self.target_text.read(self, encoded, rows.tolist(), sequences, is_own.tolist())
        logits = self.edit_logits(read.states.clone(), read.evidence, read.windows)

        # The expert counts the gaps after its deletions. Here a kept token stands for its gap.
        actions, is_token = self.expert(batch, target), batch != PAD
        has_a_gap = F.pad(gaps(batch), (0, 1)) & ~actions.delete
        gap_numbers = (has_a_gap.cumsum(1) - 1).clamp(max=batch.shape[1] - 2)
        inserts = has_a_gap & (actions.placeholders.gather(1, gap_numbers) > 0)
        deletion, placeholder = (
            Prediction(
                logits[:, columns].index_select(0, self._places(where[is_token])),
                send(labels[where].long(), self.device),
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
        limit = self.info.target_limit
        edited = as_batch([row[:limit] for row in unpad(select(follows_itself, own, experts))])
        return _Step(deletion, placeholder, edited)
