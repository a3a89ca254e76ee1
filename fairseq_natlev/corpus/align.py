"""`natlev align`: fertilities from our fast_align model, or from another aligner's links."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import _natlev_cpu
import numpy as np
from numpy.typing import NDArray

from ..errors import NatlevError
from ..progress import note, progress
from ..store import fertilities
from ..store.atomic import new_file, new_folder
from ..store.binarized import Block
from ..store.folder import Folder
from ..store.formats import write_record
from ..text.reader import read_whole_lines
from .links import format_links, parse_links

# fast_align's five iterations: its last one only writes the links.
_UPDATES = 4
_BLOCK_PAIRS = 10_000

LinkedBlock = tuple[Block, Block, NDArray[np.int32]]
"""Sources, targets, and each target token's source position."""


def align(
    data: Folder,
    threads: int,
    links: Path | None = None,
    write_links: Path | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> None:
    """`links` and `write_links` are for the training set. Other splits always use our model."""
    earlier = fertilities.current_record(data, "train")
    splits = [split for split in data.splits() if data.has(split, data.target_lang)]
    with ExitStack() as stack:
        links_out = stack.enter_context(new_file(write_links, overwrite)) if write_links else None
        folder = stack.enter_context(new_folder(fertilities.folder_of(data), overwrite=True))
        aligner, given = None, None
        if links is not None:
            given = _write(_given_links(data, links, encoding), folder, "train", links_out)
        # Our own result can be made again at any time; the user's links may be gone.
        if earlier.get("given_links") not in (None, given) and not overwrite:
            raise NatlevError(f"{data.path}: has fertilities from other links; pass --overwrite")
        for split in splits:
            if split != "train" or links is None:
                aligner = aligner or _train(data, threads)
                linked = ((s, t, aligner.link(*s, *t)) for s, t in _blocks(data, split))
                _write(linked, folder, split, links_out if split == "train" else None)
        digests = {split: fertilities.digests(data, split) for split in splits}
        write_record(folder, "fertilities", {"splits": digests, "given_links": given})
    note(f"wrote fertilities for {', '.join(splits)} to {fertilities.folder_of(data)}")


def _blocks(data: Folder, split: str) -> Iterator[tuple[Block, Block]]:
    source, target = data.read(split)
    return zip(source.blocks(_BLOCK_PAIRS), target.blocks(_BLOCK_PAIRS), strict=True)


def _train(data: Folder, threads: int) -> Any:
    aligner = _natlev_cpu.Aligner(threads)
    with progress("aligning", total=(1 + _UPDATES) * len(data.read("train")[0])) as bar:
        for update in range(1 + _UPDATES):
            for source, target in _blocks(data, "train"):
                (aligner.expect if update else aligner.observe)(*source, *target)
                bar.update(len(source.lengths))
            if update:
                aligner.maximise()
    note(f"{aligner.word_pairs} word pairs; diagonal tension {aligner.tension:.2f}")
    return aligner


def _given_links(data: Folder, path: Path, encoding: str | None) -> Iterator[LinkedBlock]:
    advice = (
        "links must be for this folder's training tokens; or run `natlev align` without --links"
    )
    lines, pairs, seen = read_whole_lines(path, encoding), len(data.read("train")[0]), 0
    for source, target in _blocks(data, "train"):
        positions: list[int] = []
        shapes = zip(source.lengths.tolist(), target.lengths.tolist(), strict=True)
        for shape, (seen, line) in zip(shapes, lines, strict=False):
            try:
                positions += parse_links(line, *shape)
            except ValueError as cause:
                raise NatlevError(f"{path}, line {seen}: {cause}; {advice}") from None
        if len(positions) < len(target.tokens):
            break
        yield source, target, np.array(positions, np.int32)
    seen += sum(1 for _ in lines)
    if seen != pairs:
        raise NatlevError(f"{path}: has {seen} lines for {pairs} training pairs; {advice}")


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
