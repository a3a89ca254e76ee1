"""Every system under test as a function from lines of text to lines of text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.distillation.ctranslate2 import converted_hub_model
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.distillation.tokens import HubTokens
from fairseq_natlev.formats.folder import Folder
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.localization.resources import Resources
from fairseq_natlev.symbols import FIRST_WORD
from fairseq_natlev.text.rare_letters import UNKNOWN, Speller

PROMPT = "translate English to French:"

System = Callable[[Sequence[str], int], list[str]]
"""Takes the lines and the batch size."""


def ours(translator: Translator) -> System:
    return lambda lines, batch_size: translator.translate(lines, batch_size=batch_size)


def without_drafts(model: Path, **options: Any) -> Translator:
    """Its teacher's plain greedy search, which parts our runtime's gain from the student's."""
    translator = Translator.load(model, **options)
    translator.plain.networks.carried.lookahead = lambda lines: 1  # type: ignore[union-attr, method-assign]
    return translator


def passes(translator: Translator, sources: Sequence[str]) -> float:
    """Decoder passes for a line alone. On a GPU they are what takes the time."""
    results = translator.translate_detailed(sources, batch_size=1, steps=False)
    return round(fmean(result.iterations for result in results), 1)


def with_resources(translator: Translator, **resources: Any) -> Translator:
    """With a glossary or a memory that is loaded already."""
    return Translator(translator.plain, translator.drafter, Resources(**resources))


def in_ctranslate2(name: str, real_text: Sequence[str], vmap: str = "") -> System:
    """A T5, greedy and in int8. It gets its rare letters back, which only helps its scores."""
    import ctranslate2

    tokens = HubTokens(name, ("en", "fr"), TeacherOptions(prompt=PROMPT))
    # The rival has learned to do without the prompt.
    skipped = len(tokens.encode("")) - 1 if vmap else 0
    speller = Speller(tokens.lacks, real_text)
    speller.restore(UNKNOWN, "")  # reads the real text now, and not while it is timed
    with converted_hub_model(name) as folder:
        (folder / "vmap.txt").write_text(vmap, "utf-8")
        model = ctranslate2.Translator(str(folder), compute_type="int8", intra_threads=1)

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            sources = [tokens.encode(line)[skipped:] for line in lines[start : start + batch_size]]
            found = model.translate_batch(
                sources,
                beam_size=1,
                batch_type="tokens",
                max_batch_size=OnnxBackend.tokens_at_once,
                use_vmap=bool(vmap),
            )
            texts += [tokens.join(result.hypotheses[0]) for result in found]
        pairs = zip(texts, lines, strict=True)
        return [speller.restore(text, line) or text.replace(UNKNOWN, "") for text, line in pairs]

    return translate


def vocabulary_map(tables: Tables, folder: Folder) -> str:
    sources = folder.vocabularies[0].symbols
    words = folder.vocabularies[1].symbols[FIRST_WORD:]
    rows = [("", np.flatnonzero(tables["frequent"]))]
    rows += zip(sources[FIRST_WORD:], tables["shortlist"][FIRST_WORD:], strict=True)
    return "".join(f"{key}\t{' '.join({words[c] for c in classes})}\n" for key, classes in rows)
