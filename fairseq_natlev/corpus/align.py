"""`natlev align`: fertilities from our fast_align model, or from another aligner's links."""

import bisect
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from ..formats import fertilities
from ..formats.binarized import Block
from ..formats.data_folder import DataFolder
from ..formats.destinations import check_apart, inside, new_file, new_folder, write_manifest
from ..formats.manifests import MANIFEST, FertilitiesManifest
from ..messages import NatlevError, compiled, note, progress
from ..text.reader import count_to_last_text, read_whole_lines

# fast_align's five iterations: its last one only writes the links.
_UPDATES = 4
_BLOCK_PAIRS = 10_000

LinkedBlock = tuple[Block, Block, NDArray[np.int32]]
"""Sources, targets, and each target token's source position."""


def align(
    data: DataFolder,
    threads: int,
    links: Path | None = None,
    write_links: Path | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> None:
    """`links` and `write_links` are for the training set. Other splits always use our model."""
    earlier = fertilities.current_manifest(data, "train")
    splits = [split for split in data.splits() if data.has(split, data.target_lang)]
    if write_links is not None:
        check_apart(
            write_links,
            [
                *filter(None, [links]),
                *data.path.glob("*.*-*.*"),
                *data.path.glob("dict.*"),
                data.path / MANIFEST,
            ],
        )
    with ExitStack() as stack:
        links_out = stack.enter_context(new_file(write_links, overwrite)) if write_links else None
        path = inside(data.path, fertilities.FOLDER)
        folder = stack.enter_context(new_folder(path, True, "fertilities", _is_ours))
        aligner = None
        given = None
        if links is not None:
            given = _write(_given_links(data, links, encoding), folder, "train", links_out)
        # Our own result can be made again at any time; the user's links may be gone.
        if earlier and earlier.given_links not in (None, given) and not overwrite:
            raise NatlevError(f"{data.path}: has fertilities from other links; pass --overwrite")
        for split in splits:
            if split != "train" or links is None:
                aligner = aligner or _train(data, threads)
                linked = ((s, t, aligner.link(*s, *t)) for s, t in _blocks(data, split))
                _write(linked, folder, split, links_out if split == "train" else None)
        digests = {split: fertilities.digests(data, split) for split in splits}
        write_manifest(folder, FertilitiesManifest(digests, given))
    note(f"wrote fertilities for {', '.join(splits)} to {fertilities.folder_of(data)}")


def _is_ours(name: str) -> bool:
    return name == MANIFEST or name.endswith(fertilities.file_name(""))


def _blocks(data: DataFolder, split: str) -> Iterator[tuple[Block, Block]]:
    source, target = data.read(split)
    return zip(source.blocks(_BLOCK_PAIRS), target.blocks(_BLOCK_PAIRS), strict=True)


def _train(data: DataFolder, threads: int) -> Any:
    splits = data.training_splits()
    pairs = sum(len(data.read(split)[0]) for split in splits)

    def blocks() -> Iterator[tuple[Block, Block]]:
        return (pair for split in splits for pair in _blocks(data, split))

    aligner = train_aligner(blocks, pairs, threads)
    note(f"{aligner.word_pairs} word pairs; diagonal tension {aligner.tension:.2f}")
    return aligner


def train_aligner(
    blocks: Callable[[], Iterable[tuple[Block, Block]]], pairs: int, threads: int
) -> Any:
    aligner = compiled("_natlev_cpu").Aligner(threads)
    with progress("aligning", total=(1 + _UPDATES) * pairs) as bar:
        for update in range(1 + _UPDATES):
            for source, target in blocks():
                (aligner.expect if update else aligner.observe)(*source, *target)
                bar.update(len(source.lengths))
            if update:
                aligner.maximise()
    return aligner


def _given_links(data: DataFolder, path: Path, encoding: str | None) -> Iterator[LinkedBlock]:
    advice = (
        "links must be for this folder's training tokens; or run `natlev align` without --links"
    )
    lines = read_whole_lines(path, encoding)
    pairs = len(data.read("train")[0])
    seen = 0
    by_word = None
    for source, target in _blocks(data, "train"):
        numbered = list(itertools.islice(lines, len(source.lengths)))
        sides = zip(source.sentences(), target.sentences(), strict=True)
        pairs_and_lines = list(zip(sides, numbered, strict=False))
        if by_word is None:
            by_word = are_word_links([(_words(data, p), line) for p, (_, line) in pairs_and_lines])
        positions: list[int] = []
        for pair, (seen, line) in pairs_and_lines:
            try:
                if by_word:
                    positions += spread_links(line, *_words(data, pair))
                else:
                    positions += parse_links(line, *map(len, pair))
            except ValueError as cause:
                raise NatlevError(f"{path}, line {seen}: {cause}; {advice}") from None
        if len(numbered) < len(source.lengths):
            break
        yield source, target, np.array(positions, np.int32)
    seen += count_to_last_text(line for _, line in lines)
    if seen != pairs:
        raise NatlevError(f"{path}: has {seen} lines for {pairs} training pairs; {advice}")
    if by_word:
        note(f"{path}: links words, not subwords; each is spread over its words' subwords")


def _words(data: DataFolder, pair: Sequence[list[int]]) -> list[list[int]]:
    """For each side, how many tokens each of its words has."""
    sides = zip(data.joiners, data.vocabularies, pair, strict=True)
    return [
        text.word_lengths([vocabulary.symbols[i] for i in ids]) for text, vocabulary, ids in sides
    ]


def _write(blocks: Iterator[LinkedBlock], folder: Path, split: str, links: TextIO | None) -> str:
    """Returns a digest of the fertilities."""
    digest = hashlib.sha256()
    with (folder / fertilities.file_name(split)).open("wb") as stream:
        for source, target, positions in blocks:
            starts = np.repeat(source.lengths.cumsum() - source.lengths, target.lengths)
            counts = np.bincount((starts + positions)[positions >= 0], minlength=len(source.tokens))
            stored = counts.astype(fertilities.FERTILITY_TYPE).tobytes()
            stream.write(stored)
            digest.update(stored)
            if links is not None:
                sentences = Block(positions, target.lengths).sentences()
                links.writelines(format_links(sentence) + "\n" for sentence in sentences)
    return digest.hexdigest()[:16]


_LINK = re.compile(r"([0-9]{1,9})[-?p]([0-9]{1,9})")  # ? and p mark possible links


def parse_links(line: str, source_length: int, target_length: int) -> list[int]:
    """One source position for each target token. Raises ValueError with the cause.

    Of several links a token takes the one nearest the diagonal. A token with none takes its
    nearest linked neighbour's, the left one on a tie, and a sentence with none the diagonal.
    """
    options: dict[int, list[int]] = {}
    for text in line.split():
        match = _LINK.fullmatch(text)
        if match is None:
            raise ValueError(f"{text[:40]!r} is not a link like 3-4")
        source = int(match[1])
        target = int(match[2])
        if source >= source_length or target >= target_length:
            lengths = f"{source_length} source and {target_length} target tokens"
            raise ValueError(f"link {text} is outside a pair of {lengths}")
        options.setdefault(target, []).append(source)
    if source_length == 0:
        return [-1] * target_length

    def diagonal(target: int) -> int:
        return (2 * target + 1) * source_length // (2 * target_length)

    if not options:
        return [diagonal(target) for target in range(target_length)]
    linked = sorted(options)
    chosen = {j: min(options[j], key=lambda i: (abs(i - diagonal(j)), i)) for j in linked}

    def nearest(target: int) -> int:
        after = bisect.bisect_left(linked, target)
        return min(linked[max(after - 1, 0) : after + 1], key=lambda j: abs(j - target))

    return [chosen[j if j in chosen else nearest(j)] for j in range(target_length)]


def format_links(sources: Sequence[int]) -> str:
    return " ".join([f"{source}-{target}" for target, source in enumerate(sources) if source >= 0])


def are_word_links(lines: Sequence[tuple[Sequence[Sequence[int]], str]]) -> bool:
    """Each line comes with its two sides' word lengths.

    Links between subwords would reach past the number of words in most pairs with a cut word.
    """
    with_cut_words = 0
    for (source, target), line in lines:
        links = [(int(i), int(j)) for i, j in _LINK.findall(line)]
        if any(i >= len(source) or j >= len(target) for i, j in links):
            return False
        with_cut_words += bool(links) and max([*source, *target]) > 1
    return with_cut_words >= 3


def spread_links(line: str, source: Sequence[int], target: Sequence[int]) -> list[int]:
    """Like `parse_links` for words of the given lengths, with a position for each subword."""
    if not source:
        return [-1] * sum(target)
    starts = list(itertools.accumulate(source, initial=0))
    return [
        starts[word] + piece * source[word] // length
        for word, length in zip(parse_links(line, len(source), len(target)), target, strict=True)
        for piece in range(length)
    ]
