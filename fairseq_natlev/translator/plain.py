"""Batches of sentences through a generator. It knows nothing of markup, glossaries or memories."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..backends.caching import CachingBackend
from ..batches import Floats, by_length
from ..formats.model_folder import ModelFolder
from ..generators.base import Hypothesis
from ..messages import progress
from ..options import DecodingOptions, Use, for_decoding, overriding
from ..results import Review, Translation, too_long
from ..text.rare_letters import UNKNOWN, with_rare_letters
from ..text.tokenizer import Range
from .codec import Codec, EncodedText, Sentence
from .loading import Networks, Runtime, load_networks

BATCH_SIZE = 64


class Links(NamedTuple):
    weights: Floats
    """[output tokens, source tokens]. Each row sums to 1."""
    output_offsets: list[Range]
    source_offsets: list[Range]


class Candidate(NamedTuple):
    translation: Translation
    links: Callable[[str], Links]
    """For the translation's text, or a respelling of it. They cost a pass."""


class PlainTranslator:
    def __init__(self, folder: ModelFolder, networks: Networks, options: DecodingOptions) -> None:
        self.folder = folder
        self.networks = networks
        self.generator = networks.generator(options)
        self.options = self.generator.options_class(**options.changed())
        self.codec = Codec(folder)

    @classmethod
    def load(cls, model: Path, device: Any = "cpu", **given: Any) -> "PlainTranslator":
        """With the options that the model stores, under those that are given."""
        folder = ModelFolder(model)
        runtime = Runtime(device=device)
        options = overriding(runtime.usable(folder.manifest.decoding), given)
        return cls(folder, load_networks([folder], options, runtime, None), options)

    def with_options(
        self, options: DecodingOptions | None = None, **changes: Any
    ) -> "PlainTranslator":
        options = for_decoding((options or self.options).changed(), changes)
        return PlainTranslator(self.folder, self.networks, options)

    def remembering(self) -> "PlainTranslator":
        """Another that keeps every pass, for decoding the same lines with many options."""
        networks = self.networks._replace(backend=CachingBackend(self.networks.backend))
        return PlainTranslator(self.folder, networks, self.options)

    @property
    def use(self) -> Use:
        """What decides whether an option has an effect."""
        return Use(
            self.generator.backend.info,
            self.options,
            has_ngrams="ngrams" in self.folder.tables,
            has_known_words="known_words" in self.folder.tables,
            verifies=self.generator.verifier is not None,
            names_read=self.generator.names_read(),
        )

    def translate_detailed(
        self, sentences: Sequence[str], drafts: Sequence[str] | None = None, *, steps: bool = False
    ) -> list[Translation]:
        given = list(map(Sentence, sentences, drafts or [""] * len(sentences)))
        return [best.translation for best, *_ in self.candidates(given, BATCH_SIZE, steps)]

    def candidates(
        self,
        sentences: Sequence[Sentence],
        batch_size: int,
        steps: bool,
        show_progress: bool = False,
    ) -> list[list[Candidate]]:
        """Each sentence's candidates, best first."""
        items = list(map(self.codec.encode, sentences))
        lengths = [max(len(item.request.source), len(item.request.draft)) + 1 for item in items]
        batches = by_length(lengths, self.generator.tokens_at_once, batch_size)
        results: list[list[Candidate]] = [[] for _ in items]
        for rows in progress("translating", batches, unit="batches") if show_progress else batches:
            ranked = self.generator.generate([items[row].request for row in rows], steps)
            for row, hypotheses in zip(rows, ranked, strict=True):
                for found in hypotheses:
                    links = functools.partial(self._links, items[row], found)
                    results[row].append(Candidate(self._translation(items[row], found), links))
        return results

    def _translation(self, item: EncodedText, found: Hypothesis) -> Translation:
        source = item.sentence.source
        codec = self.codec
        if not self.generator.fits(item.request):
            return too_long(source)
        text = codec.decode(item, found)
        review = [Review.DOUBTFUL] * found.is_doubtful
        if found.verified and UNKNOWN in text:
            text = text.replace(UNKNOWN, "")
            review = [*review, Review.UNSPELLED]
        if text != item.sentence.draft:
            text = with_rare_letters(text, source, codec.source_text.readable)
        return Translation(
            source,
            text,
            found.score,
            found.iterations,
            found.converged,
            found.hit_length_limit,
            steps=codec.steps(item, found),
            unknown_characters=codec.unknown_characters(item),
            review=tuple(review),
            verified=found.verified,
        )

    def _links(self, item: EncodedText, found: Hypothesis, text: str) -> Links:
        weights = self.generator.attention(item.request, found)
        codec = self.codec
        return Links(
            weights / np.maximum(weights.sum(1, keepdims=True), 1e-9),
            codec.target_text.offsets(codec.spell(item, found.tokens), text),
            codec.source_text.offsets(item.source_tokens, item.sentence.source),
        )
