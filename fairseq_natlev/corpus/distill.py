"""`natlev distill`: replace a data folder's training targets by a teacher's translations.

The training set is cut into chunks. Each finished chunk is a file in a work folder beside the
destination, so a run resumes from them, and shards share the job by writing different ones.
Whichever process sees the last chunk arrive assembles the result.
"""

import json
import re
import shutil
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..backends.devices import choose_device
from ..errors import NatlevError
from ..progress import note, progress
from ..scores import bleu_metric
from ..store.atomic import check_destination, locked, new_file, workplace, writing
from ..store.binarized import BinarizedWriter
from ..store.folder import REFERENCES, Folder
from ..store.splits import new_data_folder
from ..symbols import UNK
from ..teachers import translating
from ..teachers.checkpoint import Teacher
from ..teachers.ctranslate2 import CTranslate2Teacher
from ..teachers.engines import make_engine
from ..teachers.huggingface import HuggingFaceTeacher
from ..teachers.search import Search


@dataclass
class DistillSettings:
    path: Path | None
    destdir: Path
    search: Search
    device: str | None = None
    num_shards: int = 1
    shard_id: int = 0
    chunk_size: int = 2000
    overwrite: bool = False
    translations: Path | None = None
    encoding: str | None = None

    @property
    def teacher(self) -> Path:
        given = self.path or self.translations
        assert given is not None
        return given


class _Chunk(NamedTuple):
    split: str
    start: int
    size: int
    file: Path


def distill(data: Folder, settings: DistillSettings) -> None:
    if not 0 <= settings.shard_id < settings.num_shards:
        raise NatlevError(f"--shard-id must be from 0 to {settings.num_shards - 1}")
    if settings.destdir.resolve() == data.path.resolve():
        raise NatlevError("--destdir must not be the data folder: that would lose the references")
    check_destination(settings.destdir, settings.overwrite)
    work = workplace(settings.destdir, "chunks")
    chunks = _chunks(data, work, settings.chunk_size)
    teacher = open_teacher(data, settings)
    with writing(settings.destdir):
        _claim(work, data, settings)
        _translate(data, teacher, chunks[settings.shard_id :: settings.num_shards])

    with locked(work.parent):
        if not work.exists():
            note(f"another shard has assembled {settings.destdir}")
        elif missing := sum(not chunk.file.exists() for chunk in chunks):
            note(f"shard {settings.shard_id} is done; the other shards have {missing} chunks left")
        else:
            _assemble(data, chunks, _valid_bleu(data, teacher), settings)
            shutil.rmtree(work)


def open_teacher(data: Folder, settings: DistillSettings) -> translating.Translating:
    if settings.translations is not None:
        if settings.search != Search():
            raise NatlevError("--translations are ready, so the search's flags have no effect")
        if "train1" in data.splits():
            raise NatlevError("--translations cannot be used with the numbered parts of train")
        return translating.GivenTranslations(settings.translations, data, settings.encoding)
    path, device = settings.teacher, choose_device(settings.device)
    search = settings.search.fitted_to(device)
    if path.is_file() or path.suffix == ".pt":
        if search.prompt or search.source_code or search.target_code:
            raise NatlevError(f"{path}: a fairseq checkpoint takes no prompt or language codes")
        teacher = Teacher.load(path, data)
        return translating.SameDictionary(
            make_engine(teacher, data, device, search), teacher.limits
        )
    if (path / "model.bin").exists():
        return translating.OwnVocabulary(CTranslate2Teacher(path, data, device, search), data)
    model = HuggingFaceTeacher(str(path), data.languages, device, search)
    return translating.OwnVocabulary(model, data)


def _translate(data: Folder, teacher: translating.Translating, chunks: list[_Chunk]) -> None:
    waiting = [chunk for chunk in chunks if not chunk.file.exists()]
    if len(waiting) < len(chunks):
        note(f"resuming: {len(chunks) - len(waiting)} of {len(chunks)} chunks are done")
    with progress("distilling", total=sum(chunk.size for chunk in waiting)) as bar:
        for chunk in waiting:
            sources = data.read(chunk.split, data.source_lang)[0].block(chunk.start, chunk.size)
            outcomes = teacher.targets(sources.sentences(), chunk.start)
            with new_file(chunk.file, overwrite=True) as stream:
                json.dump(outcomes, stream)
            bar.update(chunk.size)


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
    teacher = translating.checksum_of(settings.teacher)
    source = data.read("train", data.source_lang)[0].digest()
    plan = json.dumps([teacher, source, settings.chunk_size, settings.search.identity()])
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


def _valid_bleu(data: Folder, teacher: translating.Translating) -> dict[str, Any] | None:
    if not (teacher.has_answers_for_valid and data.has("valid", data.target_lang)):
        return None
    hypotheses = [
        "" if isinstance(output, str) else data.as_text(output)
        for block in data.read("valid")[0].blocks(2000)
        for output in teacher.translate(block.sentences(), 0)
    ]
    text = data.joiners[1]
    metric = bleu_metric(data.target_lang, text.reads_raw_text, data.text_settings.lowercase)
    score = metric.corpus_score(hypotheses, [data.references("valid")]).score
    caveat = "" if data.knows_references("valid") else f"; {data.inexact_bleu('valid')}"
    note(f"teacher BLEU on valid: {score:.2f} ({metric.get_signature()}){caveat}")
    return {"score": round(score, 2), "signature": str(metric.get_signature())}


def _assemble(
    data: Folder, chunks: list[_Chunk], bleu: dict[str, Any] | None, settings: DistillSettings
) -> None:
    draft_lang = data.record.get("draft_lang")
    with new_data_folder(settings.destdir, settings.overwrite) as (folder, record):
        splits = dict(data.record.get("splits", {}))
        for split in data.splits():
            if own_chunks := [chunk for chunk in chunks if chunk.split == split]:
                splits[split] = _write_split(data, own_chunks, draft_lang, folder)
                continue
            stem = data.prefix(split, data.source_lang).stem
            for file in data.path.iterdir():
                if file.name.startswith(f"{stem}."):
                    shutil.copyfile(file, folder / f"{split}.{data.pair}{file.name[len(stem) :]}")
        search = {} if settings.translations else settings.search.identity()
        made = {"teacher": settings.teacher.name, "valid_bleu": bleu, **search}
        record |= data.record | data.copy_text_settings(folder)
        record |= {"splits": splits, "distilled": made}
    note(f"wrote {settings.destdir}")


def _write_split(
    data: Folder, chunks: list[_Chunk], draft_lang: str | None, folder: Path
) -> dict[str, Any]:
    split, dropped = chunks[0].split, Counter(empty=0, looping=0)
    carried = {language: language for language in filter(None, [data.source_lang, draft_lang])}
    # An exported model's word list comes from what people wrote, not from the teacher's output.
    for language in (REFERENCES, data.target_lang):
        if data.has(split, language):
            carried.setdefault(REFERENCES, language)
    readers, size = data.read(split, *carried.values()), max(map(len, data.vocabularies))
    with ExitStack() as stack:
        writers = [
            stack.enter_context(BinarizedWriter(folder / f"{split}.{data.pair}.{language}", size))
            for language in (data.target_lang, *carried)
        ]
        unknown = 0
        for chunk in chunks:
            sides = [reader.block(chunk.start, chunk.size).sentences() for reader in readers]
            for row in zip(json.loads(chunk.file.read_bytes()), *sides, strict=True):
                if isinstance(row[0], str):
                    dropped[row[0]] += 1
                    continue
                unknown += row[0].count(UNK)
                for writer, sentence in zip(writers, row, strict=True):
                    writer.add(sentence)
    drops = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
    if writers[0].size == 0:
        raise NatlevError(f"the teacher gave no usable translation ({drops}); is it trained?")
    note(f"{split}: kept {writers[0].size} pairs with {unknown} unknown tokens; dropped {drops}")
    return {"pairs": writers[0].size, "dropped": dropped}
