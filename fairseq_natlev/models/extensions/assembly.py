"""From a model's settings to its parts. What is switched off is not built."""

import functools
from collections.abc import Callable
from typing import Any

from ...modules.config import (
    MAX_FERTILITY,
    CopyingSettings,
    FertilitySettings,
    LevenshteinSettings,
    NetworkSettings,
)
from ...modules.network import Network, ScoringNetwork, Vocabularies
from .. import fertility, levenshtein
from . import first_pass, one_pass, rollins
from .ctc import CtcPlacing
from .glancing import Glancing
from .pretrained import AdaptedCopying, StateCopying
from .word_edits import WordExpert


def fertility_parts(cfg: CopyingSettings) -> fertility.Parts:
    copying = fertility.Copying()
    if cfg.positions_alone:
        copying = fertility.NoCopying()
    elif cfg.adapt_copies:
        copying = AdaptedCopying()
    elif cfg.copies_encoder_states:
        copying = StateCopying()
    placing = CtcPlacing(cfg) if cfg.spare_slots else fertility.Placing()
    if cfg.glancing_ratio or cfg.glancing_final_ratio:
        placing = Glancing(placing, cfg)
    return fertility.Parts(copying, placing)


def levenshtein_parts(cfg: LevenshteinSettings) -> levenshtein.Parts:
    parts = levenshtein.Parts()
    parts.abilities = {
        "edits_words": cfg.word_edits,
        "reads_change_marks": cfg.change_marks,
        "needs_drafts": cfg.needs_drafts,
    }
    if cfg.word_edits:
        parts.expert = WordExpert()
    if cfg.draft_dropout or cfg.change_marks:
        parts.starts.append(rollins.dropping_drafts)
    if cfg.rollin_planted:
        parts.starts.append(rollins.planting_errors)
        parts.step = rollins.PlantingInReferences()
    if cfg.rollin_denoising:
        parts.deletion_noise = rollins.planted_noise
    if cfg.rollin_twice:
        parts.roll_in = rollins.deleting_twice
    if cfg.rollin_own:
        dual_policy = levenshtein.LevenshteinTransformer.dual_policy
        parts.roll_in = rollins.OwnOutputs(parts.roll_in or dual_policy)
    if cfg.fertility_start:
        parts.decoder_options = fertility.decoder_options(cfg)
        parts.add_modules.append(functools.partial(first_pass.add_first_pass, fertility_parts(cfg)))
        parts.abilities |= {"max_fertility": MAX_FERTILITY, "spare_slots": cfg.spare_slots}
        parts.starts.append(first_pass.drafting_the_empty)
        parts.step = first_pass.TrainingTheFirstPass(parts.step)
    if cfg.one_pass_edits:
        parts.add_modules.append(one_pass.add_reader)
        parts.abilities |= {"edits_in_one_pass": True, "max_insertions": 1}
        parts.step = one_pass.OnePassStep()
    return parts


def _fertility_network(cfg: FertilitySettings, vocabularies: Vocabularies) -> Network:
    return fertility.FertilityNAT(cfg, vocabularies, fertility_parts(cfg))


def _levenshtein_network(cfg: LevenshteinSettings, vocabularies: Vocabularies) -> Network:
    return levenshtein.LevenshteinTransformer(cfg, vocabularies, levenshtein_parts(cfg))


NETWORKS: dict[str, tuple[Callable[[Any, Vocabularies], Network], type[NetworkSettings]]] = {
    "fertility": (_fertility_network, FertilitySettings),
    "levenshtein": (_levenshtein_network, LevenshteinSettings),
    "teacher": (ScoringNetwork, NetworkSettings),
}
"""For each kind, what builds it without fairseq, and its settings."""
