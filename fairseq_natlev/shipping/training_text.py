"""What an export takes from training: the search's tables, a shortlist, familiar spans."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..corpus.align import train_aligner
from ..errors import NatlevError
from ..generators import Joints
from ..store.binarized import BinarizedReader, Block
from ..store.folder import REFERENCES, Folder
from ..store.tables import Tables
from ..symbols import FIRST_WORD
from ..text.reader import clean, read_lines
from ..text.spans import find_spans
from .ngrams import MOST_TOKENS, ngram_table, spelling_table, word_table

_BLOCK = 2000
_ALIGNED_TOKENS = 5_000_000
# A shortlist holds the most frequent tokens, and the likeliest translations of each source token.
_FREQUENT, _LEAST_TRANSLATIONS, _CLASSES_FOR_A_TRANSLATION = 100, 16, 500
_SPAN_TOKENS, _LEAST_SPAN_COUNT, _MOST_SPANS = 500_000, 30, 50


def _sample(side: BinarizedReader, tokens: int, like: BinarizedReader | None = None) -> list[Block]:
    """Evenly spaced blocks with at most about so many tokens, or those that `like` would give."""
    like = like or side
    total = like.data.stat().st_size // like.dtype.itemsize
    starts = range(0, len(side), _BLOCK)
    count = min(len(starts), max(1, len(starts) * tokens // max(total, 1)))
    return [side.block(starts[n * len(starts) // count], _BLOCK) for n in range(count)]


def write_search_tables(data: Folder, model: Folder, target_text: Path | None) -> None:
    """From what people wrote, if that is at hand: it serves better than a teacher's output."""
    if target_text is not None:
        blocks = [_encoded(target_text, model, MOST_TOKENS)]
        lines: Iterator[str] = (clean(line or "") for line in read_lines(target_text))
    elif data.has("train", data.target_lang):
        language = REFERENCES if data.has("train", REFERENCES) else data.target_lang
        (side,) = data.read("train", language)
        blocks = _sample(side, MOST_TOKENS)
        lines = (model.as_text(ids) for block in side.blocks(_BLOCK) for ids in block.sentences())
    else:
        return
    text, vocabulary = model.joiners[1], model.vocabularies[1]
    tables = Tables(model.path)
    tables.write("ngrams", ngram_table(blocks, len(vocabulary)))
    tables.write("words", word_table(lines, text.reads_raw_text))
    tables.write("joints", Joints.of(text, vocabulary.symbols).flags)
    for name, own, symbols in zip(
        ("source", "target"), model.joiners, model.vocabularies, strict=True
    ):
        letters, starts = spelling_table(own, symbols.symbols)
        tables.write(f"{name}_letters", letters)
        tables.write(f"{name}_starts", starts)


def _encoded(path: Path, model: Folder, most_tokens: int) -> Block:
    tokens: list[int] = []
    lengths = []
    for line in filter(None, read_lines(path)):
        ids = model.vocabularies[1].encode(model.pipelines[1].encode(clean(line)))
        tokens += ids
        lengths.append(len(ids))
        if len(tokens) > most_tokens:
            break
    if not tokens:
        raise NatlevError(f"{path}: holds no text")
    return Block(np.array(tokens, np.int32), np.array(lengths, np.int32))


def write_shortlist(data: Folder, model: Folder) -> None:
    if not data.has("train", data.target_lang):
        raise NatlevError(f"--shortlist needs the training data, which {data.path} lacks")
    source, target = data.read("train")
    sides = (_sample(side, _ALIGNED_TOKENS, like=source) for side in (source, target))
    blocks = list(zip(*sides, strict=True))
    aligner = train_aligner(lambda: blocks, sum(len(block.lengths) for block, _ in blocks), 1)
    classes = len(model.vocabularies[1]) - FIRST_WORD
    links = []
    for ours, theirs in blocks:
        positions = aligner.link(*ours, *theirs)
        places = (ours.lengths.cumsum() - ours.lengths).repeat(theirs.lengths) + positions
        linked = ours.tokens[places[positions >= 0]].astype(np.int64)
        links.append(linked * classes + theirs.tokens[positions >= 0] - FIRST_WORD)
    pairs, counts = np.unique(np.concatenate(links), return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // classes))]
    owners = pairs // classes
    ranks = np.arange(len(pairs)) - owners.searchsorted(owners)

    # The rest of a row is the source token itself, if the target has it: names are copied.
    ids = model.vocabularies[1].ids
    itself = [ids.get(symbol, FIRST_WORD) - FIRST_WORD for symbol in model.vocabularies[0].symbols]
    translations = max(_LEAST_TRANSLATIONS, classes // _CLASSES_FOR_A_TRANSLATION)
    table = np.array(itself, np.int32)[:, None].repeat(translations + 1, 1)
    best = ranks < translations
    table[owners[best], ranks[best]] = pairs[best] % classes
    seen = np.bincount(
        np.concatenate([t.tokens for _, t in blocks]) - FIRST_WORD, minlength=classes
    )
    frequent = np.zeros(classes, bool)
    frequent[[0, *np.argsort(-seen)[:_FREQUENT]]] = True  # class 0 is what --unkpen lowers
    Tables(model.path).write("shortlist", table)
    Tables(model.path).write("frequent", frequent)


def familiar_spans(data: Folder, model: Folder) -> list[tuple[str, str]]:
    """Format strings that training had so often that the model needs no stand-in for them."""
    if not data.has("train", data.source_lang):
        return [tuple(entry) for entry in data.record.get("familiar_spans", ())]
    blocks = _sample(data.read("train", data.source_lang)[0], _SPAN_TOKENS)
    sentences = itertools.chain.from_iterable(block.sentences() for block in blocks)
    spans = (span for ids in sentences for span in find_spans(model.as_text(ids, side=0)))
    counts = Counter(span[0] for span in spans if span.lastgroup == "format")
    return [
        (text, "format") for text, n in counts.most_common(_MOST_SPANS) if n >= _LEAST_SPAN_COUNT
    ]
