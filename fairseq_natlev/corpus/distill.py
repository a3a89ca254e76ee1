"""`natlev distill`: replace a data folder's training targets by a teacher's translations.

The training set is cut into chunks. Each finished chunk is a file in a work folder beside the
destination, so a run resumes from them, and shards share the job by writing different ones.
Whichever process sees the last chunk arrive assembles the result.
"""

import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU

from ..devices import choose_device
from ..errors import NatlevError
from ..progress import note, progress
from ..store.atomic import beside, check_destination, locked, new_file, new_folder
from ..store.binarized import BinarizedWriter, files_of
from ..store.folder import Folder
from ..store.formats import write_record
from ..symbols import CONTINUATION, EOS, UNK
from ..teacher import Teacher
from .engines import Engine, Search, length_limit, make_engine

# A phrase of up to this many tokens that repeats this often in a row is a loop.
_LOOP_PERIOD, _LOOP_REPEATS = 8, 4

Outcome = list[int] | str
"""A translation, or the reason why its pair is dropped."""


@dataclass
class DistillSettings:
    path: Path
    destdir: Path
    search: Search
    device: str | None = None
    num_shards: int = 1
    shard_id: int = 0
    chunk_size: int = 2000
    overwrite: bool = False


class _Chunk(NamedTuple):
    split: str
    start: int
    size: int
    file: Path


def has_loop(tokens: Sequence[int]) -> bool:
    for period in range(1, _LOOP_PERIOD + 1):
        run = 0
        for earlier, token in zip(tokens, tokens[period:], strict=False):
            run = run + 1 if token == earlier else 0
            if run >= period * (_LOOP_REPEATS - 1):
                return True
    return False


def distill(data: Folder, settings: DistillSettings) -> None:
    if not 0 <= settings.shard_id < settings.num_shards:
        raise NatlevError(f"--shard-id must be from 0 to {settings.num_shards - 1}")
    if settings.destdir.resolve() == data.path.resolve():
        raise NatlevError("--destdir must not be the data folder: that would lose the references")
    check_destination(settings.destdir, settings.overwrite)
    work = beside(settings.destdir, "chunks")
    chunks = _chunks(data, work, settings.chunk_size)
    teacher = Teacher.load(settings.path, data)
    engine = make_engine(teacher, data, choose_device(settings.device), settings.search)
    _claim(work, data, settings)

    mine = chunks[settings.shard_id :: settings.num_shards]
    waiting = [chunk for chunk in mine if not chunk.file.exists()]
    if len(waiting) < len(mine):
        note(f"resuming: {len(mine) - len(waiting)} of {len(mine)} chunks are done")
    with progress("distilling", total=sum(chunk.size for chunk in waiting)) as bar:
        for chunk in waiting:
            sources = data.read(chunk.split, data.source_lang)[0].block(chunk.start, chunk.size)
            outcomes = _translate(sources.sentences(), engine, teacher)
            with new_file(chunk.file, overwrite=True) as stream:
                json.dump(outcomes, stream)
            bar.update(chunk.size)

    with locked(work.parent):
        if not work.exists():
            note(f"another shard has assembled {settings.destdir}")
        elif missing := sum(not chunk.file.exists() for chunk in chunks):
            note(f"shard {settings.shard_id} is done; the other shards have {missing} chunks left")
        else:
            _assemble(data, chunks, _valid_bleu(data, engine, teacher), settings)
            shutil.rmtree(work)


def _chunks(data: Folder, work: Path, size: int) -> list[_Chunk]:
    chunks = []
    for split in ["train", *(split for split in data.splits() if re.fullmatch(r"train\d+", split))]:
        pairs = len(data.read(split, data.source_lang)[0])
        chunks += [
            _Chunk(split, start, min(size, pairs - start), work / f"{split}.{start}.json")
            for start in range(0, pairs, size)
        ]
    return chunks


def _claim(work: Path, data: Folder, settings: DistillSettings) -> None:
    """Chunks from another teacher, corpus or search must never be mixed in."""
    teacher = hashlib.sha256()
    with settings.path.open("rb") as stream:
        while part := stream.read(1 << 20):
            teacher.update(part)
    source = data.read("train", data.source_lang)[0].digest()
    plan = json.dumps(
        [teacher.hexdigest(), source, settings.chunk_size, settings.search.identity()]
    )
    work.parent.mkdir(parents=True, exist_ok=True)
    with locked(work.parent):
        if (work / "plan").exists() and (work / "plan").read_text() != plan:
            if not settings.overwrite:
                raise NatlevError(
                    f"{work}: holds an unfinished run with another teacher, corpus or search; "
                    "repeat its command, or pass --overwrite to discard it"
                )
            shutil.rmtree(work)
        with new_file(work / "plan", overwrite=True) as text:
            text.write(plan)


def _decode(sources: list[list[int]], engine: Engine, teacher: Teacher) -> list[list[int]]:
    """Empty for a source that is empty or too long for the teacher."""
    fits = [0 < len(source) <= teacher.limits[0] for source in sources]
    outputs = iter(engine([source for source, fit in zip(sources, fits, strict=True) if fit]))
    return [[token for token in next(outputs) if token > EOS] if fit else [] for fit in fits]


def _translate(sources: list[list[int]], engine: Engine, teacher: Teacher) -> list[Outcome]:
    def judge(source: list[int], output: list[int]) -> Outcome:
        if not output:
            return "overlong" if len(source) > teacher.limits[0] else "empty"
        endless = len(output) >= length_limit(len(source), teacher)
        return "looping" if endless or (has_loop(output) and not has_loop(source)) else output

    return list(map(judge, sources, _decode(sources, engine, teacher)))


def _valid_bleu(data: Folder, engine: Engine, teacher: Teacher) -> dict[str, Any] | None:
    if not data.has("valid", data.target_lang):
        return None
    symbols = data.vocabularies[1].symbols

    def text(ids: list[int], unknown: str) -> str:
        line = data.pipelines[1].decode(
            unknown if token == UNK else symbols[token] for token in ids
        )
        return line.replace(f"{CONTINUATION} ", "")  # for folders that came with BPE applied

    hypotheses, references = [], []
    for sources, targets in zip(*(side.blocks(2000) for side in data.read("valid")), strict=True):
        hypotheses += [
            text(ids, "unknown0") for ids in _decode(sources.sentences(), engine, teacher)
        ]
        references += [text(ids, "unknown1") for ids in targets.sentences()]
    metric = BLEU(tokenize="13a" if data.record.get("tokenizer") else "none", force=True)
    score = metric.corpus_score(hypotheses, [references]).score
    note(f"teacher BLEU on valid: {score:.2f} ({metric.get_signature()})")
    return {"score": round(score, 2), "signature": str(metric.get_signature())}


def _assemble(
    data: Folder, chunks: list[_Chunk], bleu: dict[str, Any] | None, settings: DistillSettings
) -> None:
    draft_lang = data.record.get("draft_lang")
    with new_folder(settings.destdir, settings.overwrite) as folder:
        splits = dict(data.record.get("splits", {}))
        for split in data.splits():
            if own_chunks := [chunk for chunk in chunks if chunk.split == split]:
                splits[split] = _write_split(data, own_chunks, draft_lang, folder)
                continue
            for language in filter(None, (data.source_lang, data.target_lang, draft_lang)):
                copies = files_of(folder / f"{split}.{data.pair}.{language}")
                for file, copy in zip(files_of(data.prefix(split, language)), copies, strict=True):
                    if file.exists():
                        shutil.copyfile(file, copy)
        made = {"teacher": settings.path.name, "valid_bleu": bleu, **settings.search.identity()}
        record = data.record | data.copy_text_settings(folder)
        write_record(folder, "data", record | {"splits": splits, "distilled": made})
    note(f"wrote {settings.destdir}")


def _write_split(
    data: Folder, chunks: list[_Chunk], draft_lang: str | None, folder: Path
) -> dict[str, Any]:
    split, dropped = chunks[0].split, Counter(empty=0, looping=0)
    carried = [data.source_lang, *filter(None, [draft_lang])]
    readers, size = data.read(split, *carried), max(map(len, data.vocabularies))
    with ExitStack() as stack:
        writers = [
            stack.enter_context(BinarizedWriter(folder / f"{split}.{data.pair}.{language}", size))
            for language in (data.target_lang, *carried)
        ]
        for chunk in chunks:
            sides = [reader.block(chunk.start, chunk.size).sentences() for reader in readers]
            for row in zip(json.loads(chunk.file.read_bytes()), *sides, strict=True):
                if isinstance(row[0], str):
                    dropped[row[0]] += 1
                    continue
                for writer, sentence in zip(writers, row, strict=True):
                    writer.add(sentence)
    drops = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
    if writers[0].size == 0:
        raise NatlevError(f"the teacher gave no usable translation ({drops}); is it trained?")
    note(f"{split}: kept {writers[0].size} pairs; dropped {drops}")
    return {"pairs": writers[0].size, "dropped": dropped}
