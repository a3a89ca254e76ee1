"""The Levenshtein Transformer: Gu, Wang and Zhao 2019, arXiv 1905.11006.

It edits a sequence with three heads: one deletes tokens, one inserts placeholders, and one fills
those. It learns by imitating an *expert*, which knows the fewest edits that lead to the target.
Sections and equations are the paper's. A subclass may override what is marked as a hook.

Sequences are padded batches of `<s> ... </s>` on the host, so that editing never waits for a GPU.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..batches import Sentences
from ..edits.operations import delete_tokens, empty_sequences, gaps, rank_within_run, select, words
from ..edits.oracle import Actions, oracle_actions
from ..edits.randomness import SentenceRandom, sample_classes
from ..modules.config import LevenshteinSettings
from ..modules.layout import Layout, PairedLayout, SourceCache, send
from ..modules.network import Encoded, Network, Vocabularies, unpad
from ..modules.projection import Projection
from ..modules.scoring import ExtraHead, Prediction, best_classes
from ..symbols import BOS, EOS, FIRST_WORD, PAD


class LevenshteinOutput(NamedTuple):
    deletion: Prediction
    placeholder: Prediction
    token: Prediction
    capped_gaps: Tensor
    """How many gaps wanted more than K_max tokens."""
    extra_heads: Sequence[ExtraHead] = ()


class InsertionLabels(NamedTuple):
    state: Tensor
    """[B, N]: what the placeholder head reads."""
    counts: Tensor
    """[B, N-1]: its labels."""
    completed: Tensor
    """[B, M]: the state after the expert's insertions."""
    inserted: Tensor
    """bool [B, M]: where `completed` has placeholders before they are filled."""
    capped_gaps: Tensor


class Batch(NamedTuple):
    """What a training step learns from. The rows of `target` and `draft` end with </s>."""

    target: Tensor
    random: SentenceRandom
    draft: Tensor | None
    sides: Mapping[str, Any]


class Step:
    """Section 3.2: a training step."""

    def encode(self, model: "LevenshteinTransformer", sources: Sentences) -> Encoded:
        return model.encode(sources)

    def imitate(
        self, model: "LevenshteinTransformer", encoded: Encoded, batch: Batch
    ) -> LevenshteinOutput:
        target = F.pad(batch.target.cpu(), (1, 0), value=BOS)
        draft = None if batch.draft is None else F.pad(batch.draft.cpu(), (1, 0), value=BOS)
        random = batch.random
        initial = model.initial_sequences(encoded, target, draft, random)
        deletes_from_initial = random.chance("alpha", model.cfg.rollin_alpha)
        return model.roll_in(encoded.source_cache, initial, target, random, deletes_from_initial)


class Expert:
    """Equation 8: it knows the fewest deletions and insertions of tokens that lead to a target."""

    def actions(
        self, model: "LevenshteinTransformer", sequences: Tensor, target: Tensor
    ) -> Actions:
        return oracle_actions(sequences, target)

    def random_deletions(
        self, model: "LevenshteinTransformer", target: Tensor, random: SentenceRandom
    ) -> Tensor:
        return model.random_share(target, random)


Start = Callable[["LevenshteinTransformer", Encoded, Tensor, Tensor, SentenceRandom], Tensor]
"""From the initial sequences and their targets to other initial sequences."""
RollIn = Callable[
    ["LevenshteinTransformer", SourceCache, Tensor, Tensor, SentenceRandom, Tensor],
    LevenshteinOutput,
]
"""See `LevenshteinTransformer.dual_policy`."""
Noise = Callable[["LevenshteinTransformer", Tensor, SentenceRandom], Tensor]
"""From targets to sequences with errors."""


@dataclass
class Parts:
    """By default the paper's. `extensions.assembly` has ours."""

    step: Step = field(default_factory=Step)
    expert: Expert = field(default_factory=Expert)
    starts: list[Start] = field(default_factory=list)
    roll_in: RollIn | None = None
    """In place of the dual policy."""
    deletion_noise: Noise | None = None
    """What deletion trains on in place of the model's own fills."""
    decoder_options: dict[str, Any] = field(default_factory=dict)
    add_modules: list[Callable[["LevenshteinTransformer"], None]] = field(default_factory=list)
    abilities: dict[str, Any] = field(default_factory=dict)


class LevenshteinTransformer(Network):
    kind = "levenshtein"
    cfg: LevenshteinSettings

    # Section 3.1: the model

    def __init__(
        self, cfg: LevenshteinSettings, vocabularies: Vocabularies, parts: Parts | None = None
    ) -> None:
        parts = parts or Parts()
        # Early exit and weight sharing decide which decoder layers each head reads.
        deletion_layers, placeholder_layers = cfg.head_layers()
        layers = max(cfg.decoder_layers, deletion_layers.stop, placeholder_layers.stop)
        shape = replace(cfg.shape("decoder"), layers=layers)
        super().__init__(cfg, vocabularies, shape, input_only_rows=1, **parts.decoder_options)
        self.parts = parts
        self.placeholder = vocabularies.target_size
        self.deletion_layers = deletion_layers
        self.placeholder_layers = placeholder_layers
        self.token_layers = range(cfg.decoder_layers)
        self.deletion_head = Projection(shape.width, 2, bias=False)
        self.placeholder_head = Projection(2 * shape.width, cfg.max_insertions + 1, bias=False)
        for add_modules in parts.add_modules:
            add_modules(self)

    def abilities(self) -> dict[str, Any]:
        heads = ("token", "deletion", "placeholder")
        ranges = (self.token_layers, self.deletion_layers, self.placeholder_layers)
        layers = {head: (used.start, used.stop) for head, used in zip(heads, ranges, strict=True)}
        return {"layers": layers, "max_insertions": self.cfg.max_insertions} | self.parts.abilities

    def read(
        self,
        tokens: Tensor,
        layout: Layout,
        source_cache: SourceCache,
        layers: range,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """Equation 2, one decoder pass: [T] to [T, D], or to the states at `places` alone."""
        states = self.decoder.embed(tokens, layout)
        return self.decoder(states, layout, source_cache, layers, places, attention)

    def deletion_logits(self, states: Tensor) -> Tensor:
        """Equation 3: [T, D] to [T, 2], for keep and delete."""
        return self.deletion_head(states)

    def gap_logits(self, states: Tensor) -> Tensor:
        """Equation 4: [T, D] to [T - 1, K_max + 1]. A gap between two sentences means nothing."""
        return self.placeholder_head(torch.cat([states[:-1], states[1:]], 1))

    def deletions_at_words(
        self, batch: Tensor, source_cache: SourceCache, filled: Tensor | None = None
    ) -> Tensor:
        """`filled` [T] takes the place of the batch's tokens."""
        tokens, layout = Layout.pack_tokens(batch, self.device)
        places = self.places_of(words(batch[batch != PAD]))
        tokens = tokens if filled is None else filled
        states = self.read(tokens, layout, source_cache, self.deletion_layers, places)
        return self.deletion_logits(states)

    def counts_at_gaps(self, batch: Tensor, source_cache: SourceCache) -> Tensor:
        tokens, layout = Layout.pack_tokens(batch, self.device)
        states = self.read(tokens, layout, source_cache, self.placeholder_layers)
        return self.gap_logits(states).index_select(0, self.places_of(batch[batch != PAD] != EOS))

    def words_at_placeholders(self, batch: Tensor, source_cache: SourceCache) -> Tensor:
        """Equation 5. It runs with no placeholder too, since every worker needs every gradient."""
        tokens, layout = Layout.pack_tokens(batch, self.device)
        places = self.places_of(batch[batch != PAD] == self.placeholder)
        return self.word_logits(self.read(tokens, layout, source_cache, self.token_layers, places))

    def insertion_logits(
        self, state: Tensor, unfilled: Tensor, source_cache: SourceCache
    ) -> tuple[Tensor, Tensor]:
        """The two above. In training neither waits for the other, so they can share a pass."""
        if self.placeholder_layers != self.token_layers or not self.decoder.can_read_pairs:
            counts = self.counts_at_gaps(state, source_cache)
            return counts, self.words_at_placeholders(unfilled, source_cache)
        both = torch.cat([state, unfilled], 1)
        present = both != PAD
        tokens = both[present]
        in_state = (torch.arange(both.shape[1]) < state.shape[1]).expand_as(both)[present]
        lengths = [(side != PAD).sum(1).tolist() for side in (state, unfilled)]
        layout = PairedLayout(lengths[0], lengths[1], self.device)
        places = [in_state.nonzero()[:, 0], (tokens == self.placeholder).nonzero()[:, 0]]
        wanted = send(torch.cat(places), self.device)
        states = self.read(
            send(tokens, self.device), layout, source_cache, self.token_layers, wanted
        )
        of_state, of_placeholders = states.split([len(part) for part in places])
        counts = self.gap_logits(of_state).index_select(0, self.places_of(tokens[in_state] != EOS))
        return counts, self.word_logits(of_placeholders)

    # Section 3.2: dual-policy learning

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None = None,
        **sides: Any,
    ) -> LevenshteinOutput:
        """One training step. `target` and `draft` are [B, M], and their rows end with </s>."""
        random = SentenceRandom(random.keys.cpu())
        encoded = self.parts.step.encode(self, unpad(src_tokens))
        return self.imitate(encoded, target, random, draft, **sides)

    def imitate(
        self,
        encoded: Encoded,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None,
        **sides: Any,
    ) -> LevenshteinOutput:
        """Hook: the step after the encoder. `sides` is whatever else the batch has."""
        return self.parts.step.imitate(self, encoded, Batch(target, random, draft, sides))

    def initial_sequences(
        self, encoded: Encoded, target: Tensor, draft: Tensor | None, random: SentenceRandom
    ) -> Tensor:
        """Hook: y^0, where decoding would start. That is the draft, or else the empty sequence."""
        initial = empty_sequences(target) if draft is None else draft
        for start in self.parts.starts:
            initial = start(self, encoded, initial, target, random)
        return initial

    def corrupted_targets(self, target: Tensor, random: SentenceRandom) -> Tensor:
        """Hook: the target after random deletions, for insertion to train on."""
        return delete_tokens(target, self.parts.expert.random_deletions(self, target, random))

    def random_share(self, target: Tensor, random: SentenceRandom) -> Tensor:
        """bool [B, M]: from none to all of each target's tokens, every number equally often."""
        droppable = words(target)
        fewest = int(self.cfg.rollin_always_drop)
        choices = droppable.sum(1) + 1 - fewest
        counts = fewest + (random.uniform("share")[:, 0] * choices).long()
        return random.choose("drop", droppable, counts)

    def expert(self, sequences: Tensor, target: Tensor) -> Actions:
        """Hook: the deletions and insertions that lead to the target."""
        return self.parts.expert.actions(self, sequences, target)

    def roll_in(
        self,
        source_cache: SourceCache,
        initial: Tensor,
        target: Tensor,
        random: SentenceRandom,
        deletes_from_initial: Tensor,
    ) -> LevenshteinOutput:
        """Hook: chooses the sequences that each head trains on, and has the expert label them."""
        roll_in = self.parts.roll_in or type(self).dual_policy
        return roll_in(self, source_cache, initial, target, random, deletes_from_initial)

    def dual_policy(
        self,
        source_cache: SourceCache,
        initial: Tensor,
        target: Tensor,
        random: SentenceRandom,
        deletes_from_initial: Tensor,
    ) -> LevenshteinOutput:
        """The paper's roll-in: each of the two policies learns from the other's output."""
        # Equation 7. Insertion gets the initial sequence, or else the corrupted target.
        inserts_into_initial = random.chance("beta", self.cfg.rollin_beta)
        start = select(inserts_into_initial, initial, self.corrupted_targets(target, random))
        labels = self.insertion_labels(start, target)
        unfilled = labels.completed.masked_fill(labels.inserted, self.placeholder)
        count_logits, word_logits = self.insertion_logits(labels.state, unfilled, source_cache)
        counts = labels.counts[gaps(labels.state)]
        inserted = labels.completed[labels.inserted] - FIRST_WORD
        placeholder = Prediction(count_logits, send(counts, self.device))
        token = Prediction(word_logits, send(inserted, self.device))

        # Equation 6. Deletion gets the initial sequence, or else the model's own fills.
        if self.cfg.rollin_argmax:
            fills = best_classes(token.logits.detach())
        else:
            uniforms = random.uniform("fill", unfilled.shape[1])[labels.inserted, None]
            fills = sample_classes(token.logits.detach(), send(uniforms, self.device))[:, 0]
        initial, from_initial = self.deletion_roll_in(initial, target, random, deletes_from_initial)
        row_of_each_fill = labels.inserted.nonzero()[:, 0]
        is_used = ~from_initial[row_of_each_fill]
        fills = fills.index_select(0, self.places_of(is_used)) + FIRST_WORD
        noisy = select(from_initial, initial, unfilled)
        deletion = self.predict_deletions(noisy, target, source_cache, fills)
        return LevenshteinOutput(deletion, placeholder, token, labels.capped_gaps)

    def deletion_roll_in(
        self, initial: Tensor, target: Tensor, random: SentenceRandom, from_initial: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Hook: what deletion trains on in place of the model's fills, and in which rows."""
        if self.parts.deletion_noise is not None:
            return self.parts.deletion_noise(self, target, random), torch.ones_like(from_initial)
        # An empty initial sequence has nothing to teach about deletion.
        return initial, from_initial & words(initial).any(1)

    def insertion_labels(self, start: Tensor, target: Tensor) -> InsertionLabels:
        """Applies the expert's deletions to `start`, and labels what is left to insert."""
        actions = self.expert(start, target)
        most = self.cfg.max_insertions
        # A gap over the limit gets its first tokens, so that label and input agree.
        surplus = rank_within_run(actions.inserted) > most
        return InsertionLabels(
            state=delete_tokens(start, actions.delete),
            counts=actions.placeholders.clamp(max=most),
            completed=delete_tokens(target, surplus),
            inserted=delete_tokens(actions.inserted, surplus, filler=False),
            capped_gaps=(actions.placeholders > most).sum(),
        )

    def predict_deletions(
        self, batch: Tensor, target: Tensor, source_cache: SourceCache, fills: Tensor | None = None
    ) -> Prediction:
        """The placeholders take the `fills`. Those stay on the device, where the expert runs."""
        filled = send(batch, self.device).flatten()
        if fills is not None:
            filled = filled.index_copy(0, self.places_of(batch == self.placeholder), fills)
        actions = self.expert(filled.view(batch.shape), send(target, self.device))
        labels = actions.delete.flatten().index_select(0, self.places_of(words(batch))).long()
        tokens = filled.index_select(0, self.places_of(batch != PAD))
        return Prediction(self.deletions_at_words(batch, source_cache, tokens), labels)

    def places_of(self, wanted: Tensor) -> Tensor:
        """The flat indexes of a mask on the host, on the model's device."""
        return send(wanted.flatten().nonzero()[:, 0], self.device)
