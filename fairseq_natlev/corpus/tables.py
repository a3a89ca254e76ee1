"""What decoding takes from the training text: the search's tables, a shortlist, familiar spans."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from ..formats.binarized import BinarizedReader, Block
from ..formats.data_folder import TARGET_TEXT, WORD_LIST, DataFolder
from ..formats.destinations import inside, remove
from ..formats.folder import Folder
from ..formats.model_files import checksum_of, private_copy
from ..formats.tables import FOLDER, Tables
from ..generators import WordBoundaries
from ..generators.extensions.doubt import pair_keys, word_keys
from ..localization.spans import find_spans
from ..messages import NatlevError
from ..symbols import FIRST_WORD
from ..text.reader import clean, read_lines
from .align import train_aligner
from .ngrams import MOST_NGRAMS, MOST_TOKENS, ngram_table, spelling_table, word_table

_CACHE = ".natlev.tables."
_BLOCK = 2000
_ALIGNED_TOKENS = 5_000_000
# A shortlist holds the most frequent tokens, and the likeliest translations of each source token.
_FREQUENT = 100
_LEAST_TRANSLATIONS = 16
_CLASSES_FOR_A_TRANSLATION = 500
_LEAST_TOKEN_COUNT = 3
# Chosen on valid, inside the corpus and outside it.
_KNOWN_TOKENS = 2_000_000
_LEAST_WORD_COUNT = 2
_SHORT_SHARE = 0.15
_SPAN_TOKENS = 500_000
_LEAST_SPAN_COUNT = 30
_MOST_SPANS = 50


def _sample(side: BinarizedReader, tokens: int, like: BinarizedReader | None = None) -> list[Block]:
    """Evenly spaced blocks with at most about so many tokens, or those that `like` would give."""
    like = like or side
    total = like.data.stat().st_size // like.dtype.itemsize
    starts = range(0, len(side), _BLOCK)
    count = min(len(starts), max(1, len(starts) * tokens // max(total, 1)))
    return [side.block(starts[n * len(starts) // count], _BLOCK) for n in range(count)]


def search_tables(
    data: Folder, model: Folder, target_text: Path | None, most_ngrams: int = MOST_NGRAMS
) -> Tables:
    """From what people wrote, if that is at hand: it serves better than a teacher's output.

    `model` says how the text is cut. The result is empty if there is no text.
    """
    lines: Iterable[str]
    if target_text is not None:
        blocks = [_encoded(target_text, model, MOST_TOKENS)]
        lines = (clean(line or "") for line in read_lines(target_text))
    elif isinstance(data, DataFolder) and data.real_targets:
        languages = [data.real_targets]
        # The teacher's translations are then the only text about the sources' own subjects.
        if data.real_targets == TARGET_TEXT and data.manifest.distilled:
            languages.append(data.target_lang)
        sides = (data.read("train", language)[0] for language in languages)
        blocks = [block for side in sides for block in _sample(side, MOST_TOKENS // len(languages))]
        lines = (line for language in languages for line in data.texts("train", language))
    else:
        return Tables()
    if (data.path / WORD_LIST).is_file():
        lines = itertools.chain(lines, filter(None, read_lines(inside(data.path, WORD_LIST))))
    text = model.joiners[1]
    symbols = model.symbols[1]
    tables = Tables(
        ngrams=ngram_table(blocks, len(symbols), most_ngrams),
        words=word_table(lines, text.reads_raw_text),
        joints=WordBoundaries.of(text, symbols).flags,
    )
    for name, joiner, side_symbols in zip(
        ("source", "target"), model.joiners, model.symbols, strict=True
    ):
        spelling = spelling_table(joiner, side_symbols)
        tables[f"{name}_letters"], tables[f"{name}_starts"] = spelling
    return tables


def cached_tables(data: DataFolder) -> Tables:
    """All the tables of a data folder. They are kept in it, if it can be written to."""
    inputs = [*data.path.glob("train.*.bin"), *data.path.glob("dict.*.txt"), data.path / WORD_LIST]
    digests = " ".join(checksum_of(path) for path in sorted(inputs) if path.is_file())
    cache = data.path / (_CACHE + xxhash.xxh3_64_hexdigest(digests.encode()))
    if files := {path.stem: private_copy(path) for path in (cache / FOLDER).glob("*.npy")}:
        return Tables.parse(files, data.sizes, cache / FOLDER)
    tables = Tables(search_tables(data, data, None) | shortlist_tables(data))
    with (
        suppress(OSError),
        tempfile.TemporaryDirectory(dir=data.path, prefix=".natlev.") as scratch,
    ):
        for outdated in set(data.path.glob(f"{_CACHE}*")) - {cache}:
            remove(outdated)
        Path(scratch, "new").mkdir()
        tables.write(Path(scratch, "new"))
        Path(scratch, "new").rename(cache)
    return tables


def _encoded(path: Path, model: Folder, most_tokens: int) -> Block:
    tokens: list[int] = []
    lengths = []
    for line in filter(None, read_lines(path)):
        ids = model.as_ids(clean(line))
        tokens += ids
        lengths.append(len(ids))
        if len(tokens) > most_tokens:
            break
    if not tokens:
        raise NatlevError(f"{path}: holds no text")
    return Block(np.array(tokens, np.int32), np.array(lengths, np.int32))


def shortlist_tables(data: DataFolder) -> Tables:
    """Empty if the folder has no training pairs."""
    if not data.has("train", data.target_lang):
        return Tables()
    source, target = data.read("train")
    sides = (_sample(side, _ALIGNED_TOKENS, like=source) for side in (source, target))
    blocks = list(zip(*sides, strict=True))
    aligner = train_aligner(lambda: blocks, sum(len(block.lengths) for block, _ in blocks), 1)
    classes = len(data.vocabularies[1]) - FIRST_WORD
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
    ids = data.vocabularies[1].ids
    itself = [ids.get(symbol, FIRST_WORD) - FIRST_WORD for symbol in data.symbols[0]]
    translations = max(_LEAST_TRANSLATIONS, classes // _CLASSES_FOR_A_TRANSLATION)
    table = np.array(itself, np.int32)[:, None].repeat(translations + 1, 1)
    best = ranks < translations
    table[owners[best], ranks[best]] = pairs[best] % classes
    seen = np.bincount(
        np.concatenate([t.tokens for _, t in blocks]) - FIRST_WORD, minlength=classes
    )
    frequent = np.zeros(classes, bool)
    frequent[[0, *np.argsort(-seen)[:_FREQUENT]]] = True  # class 0 is what --unkpen lowers
    counts = np.bincount(np.concatenate([s.tokens for s, _ in blocks]), minlength=len(table))
    return Tables(frequent=frequent, shortlist=table, rare=counts < _LEAST_TOKEN_COUNT)


def doubt_tables(data: DataFolder, model: Folder, earlier: Tables) -> Tables:
    """What the training sources are like, together with those of an `earlier` model."""
    if not data.has("train", data.source_lang):
        return Tables()
    boundaries = WordBoundaries.of(model.joiners[0], model.symbols[0])
    blocks = _sample(data.read("train", data.source_lang)[0], _KNOWN_TOKENS)
    counts = Counter[int]()
    keys = set(earlier.get("known_words", ()))
    for source in (source for block in blocks for source in block.sentences()):
        words = list(word_keys(source, boundaries))
        counts.update(words)
        keys.update(pair_keys(words))
    keys.update(key for key, count in counts.items() if count >= _LEAST_WORD_COUNT)
    short = np.quantile(np.concatenate([block.lengths for block in blocks]), _SHORT_SHARE)
    return Tables(
        known_words=np.array(sorted(keys), np.uint32),
        source_joints=boundaries.flags,
        shortest=np.array([min([short, *earlier.get("shortest", ())])], np.uint32),
    )


def familiar_spans(data: DataFolder, model: Folder) -> list[tuple[str, str]]:
    """Format strings that training had so often that the model needs no stand-in for them."""
    if not data.has("train", data.source_lang):
        return []
    blocks = _sample(data.read("train", data.source_lang)[0], _SPAN_TOKENS)
    sentences = itertools.chain.from_iterable(block.sentences() for block in blocks)
    spans = (span for ids in sentences for span in find_spans(model.as_text(ids, side=0)))
    counts = Counter(span.text for span in spans if span.kind == "format")
    return [
        (text, "format") for text, n in counts.most_common(_MOST_SPANS) if n >= _LEAST_SPAN_COUNT
    ]
