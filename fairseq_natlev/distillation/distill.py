"""`natlev distill`: replace a data folder's training targets by a teacher's translations.

The training set is cut into chunks. Each finished chunk is a file in a work folder beside the
destination, so a run resumes from them, and shards share the job by writing different ones.
Whichever process sees the last chunk arrive assembles the result.
"""

import itertools
import json
import random
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..backends.torch_loading import choose_device
from ..convert.pretrained import is_hub_model
from ..formats.binarized import BinarizedWriter, files_of
from ..formats.data_folder import (
    FIRST_PASS_LANG,
    REFERENCES,
    TARGET_TEXT,
    WORD_LIST,
    DataFolder,
    new_data_folder,
)
from ..formats.destinations import (
    check_destination,
    inside,
    locked,
    own_file,
    workplace,
    write_manifest,
    writing,
)
from ..formats.folder import split_paths
from ..formats.manifests import SplitFacts
from ..formats.model_files import checksum_of
from ..messages import NatlevError, note, progress
from ..symbols import UNK
from ..text.metrics import bleu_metric
from .altering import restyled
from .checkpoint import CheckpointTeacher
from .given import GivenTranslations
from .huggingface import ConvertedTeacher, HuggingFaceTeacher
from .post_editing import PostEditor
from .teachers import (
    Dropped,
    Source,
    Teacher,
    TeacherOptions,
    check_language,
    targets,
    translate,
)

_SAMPLE = 32


@dataclass
class DistillSettings:
    path: Path | None
    destdir: Path
    options: TeacherOptions
    device: str | None = None
    num_shards: int = 1
    shard_id: int = 0
    chunk_size: int = 2000
    overwrite: bool = False
    translations: Path | None = None
    encoding: str | None = None
    min_bleu: float = 0.1
    restyle: bool = False
    post_edit: bool = False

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

    @property
    def drafts_file(self) -> Path:
        return self.file.with_suffix(".drafts")


def distill(data: DataFolder, settings: DistillSettings) -> None:
    """Writes `settings.destdir`, or this shard's part of it. Raises NatlevError for bad input."""
    if not 0 <= settings.shard_id < settings.num_shards:
        raise NatlevError(f"--shard-id must be from 0 to {settings.num_shards - 1}")
    if settings.destdir.resolve() == data.path.resolve():
        raise NatlevError("--destdir must not be the data folder: that would lose the references")
    if settings.restyle and (data.manifest.draft_lang or not data.pipelines[0].reads_raw_text):
        raise NatlevError("--restyle needs a data folder of raw text, with no drafts")
    if settings.post_edit and (data.manifest.draft_lang or settings.restyle or not settings.path):
        raise NatlevError(
            "--post-edit needs --path, a data folder with no drafts, and no --restyle"
        )
    check_destination(settings.destdir, settings.overwrite, "data")
    work = workplace(settings.destdir, "chunks")
    chunks = _chunks(data, work, settings.chunk_size)
    teacher = open_teacher(data, settings)
    can_score = settings.translations is None and data.has("valid", data.target_lang)
    if can_score and not all(chunk.file.exists() for chunk in chunks):
        _try_on_a_sample(teacher, data, settings)
    with writing(settings.destdir):
        _claim(work, data, settings)
        _translate(data, teacher, chunks[settings.shard_id :: settings.num_shards])

    with ExitStack() as stack:
        with suppress(FileNotFoundError):
            stack.enter_context(locked(work))
        if not work.exists():
            note(f"another shard has assembled {settings.destdir}")
        elif missing := sum(not chunk.file.exists() for chunk in chunks):
            note(f"shard {settings.shard_id} is done; the other shards have {missing} chunks left")
        else:
            bleu = _valid_bleu(data, teacher) if can_score and not settings.post_edit else None
            _assemble(data, chunks, teacher, bleu, settings)
            shutil.rmtree(work)


def _try_on_a_sample(teacher: Teacher, data: DataFolder, settings: DistillSettings) -> None:
    found = translate(teacher, [*itertools.islice(_sources(data, "valid"), _SAMPLE)], data)
    if isinstance(teacher, ConvertedTeacher):
        check_language(found, data.references("valid"), str(settings.teacher))
    score = _metric(data).corpus_score(found, [data.references("valid")[:_SAMPLE]]).score
    if score < settings.min_bleu:
        raise NatlevError(
            f"{settings.teacher}: has {score:.2f} BLEU on the first lines of valid; is it trained, "
            "and for this pair? To use it anyway, pass --min-bleu 0 (in a recipe, teacher.min_bleu)"
        )


def _metric(data: DataFolder) -> Any:
    raw = data.joiners[1].reads_raw_text
    lowercase = data.text_settings.lowercase
    return bleu_metric(data.target_lang, raw, lowercase)


def open_teacher(data: DataFolder, settings: DistillSettings) -> Teacher:
    path = settings.teacher
    options = settings.options
    if settings.translations is not None:
        if options != TeacherOptions():
            raise NatlevError("--translations are ready, so the search's flags have no effect")
        given = GivenTranslations(path, data, settings.encoding)
        if settings.min_bleu > 0:
            given.check_fit()
        return given
    members = split_paths(str(path))
    if len(members) > 1 and Path(members[0]).exists():
        advice = "give one, or for checkpoints of one training their mean from `natlev average`"
        raise NatlevError(f"{path}: a teacher cannot be an ensemble; {advice}")
    device = choose_device(settings.device)
    if settings.post_edit:
        if options != TeacherOptions():
            raise NatlevError(
                "--post-edit decodes as the student does, so it takes no search flags"
            )
        return PostEditor(path, data, device)
    if options.engine == "natlev" and (is_hub_model(path) or path.is_dir()):
        raise NatlevError(f"{path}: --engine natlev needs a fairseq checkpoint")
    if is_hub_model(path):
        return HuggingFaceTeacher(str(path), data, device, options)
    return (ConvertedTeacher if path.is_dir() else CheckpointTeacher)(path, data, device, options)


def _sources(data: DataFolder, split: str) -> Iterator[Source]:
    blocks = data.read(split, data.source_lang)[0].blocks(2000)
    sentences = (ids for block in blocks for ids in block.sentences())
    return map(Source, itertools.count(), data.sources(split), sentences)


def _translate(data: DataFolder, teacher: Teacher, chunks: list[_Chunk]) -> None:
    waiting = [chunk for chunk in chunks if not chunk.file.exists()]
    if len(waiting) < len(chunks):
        note(f"resuming: {len(chunks) - len(waiting)} of {len(chunks)} chunks are done")
    streams = {split: _sources(data, split) for split in data.training_splits()}
    with progress("distilling", total=sum(chunk.size for chunk in waiting)) as bar:
        for chunk in waiting:
            rest = (source for source in streams[chunk.split] if source.number >= chunk.start)
            sources = list(itertools.islice(rest, chunk.size))
            if isinstance(teacher, PostEditor):
                sources = teacher.with_drafts(sources)
                with own_file(chunk.drafts_file) as stream:
                    json.dump([source.draft for source in sources], stream)
            found = targets(teacher, sources, data)
            with own_file(chunk.file) as stream:
                json.dump(found, stream)
            bar.update(chunk.size)


def _chunks(data: DataFolder, work: Path, size: int) -> list[_Chunk]:
    chunks = []
    for split in data.training_splits():
        pairs = len(data.read(split, data.source_lang)[0])
        chunks += [
            _Chunk(split, start, min(size, pairs - start), work / f"{split}.{start}.json")
            for start in range(0, pairs, size)
        ]
    return chunks


def _claim(work: Path, data: DataFolder, settings: DistillSettings) -> None:
    """Chunks from another teacher, corpus or search must never be mixed in."""
    teacher = checksum_of(settings.teacher)
    source = data.read("train", data.source_lang)[0].digest()
    plan = json.dumps([teacher, source, settings.chunk_size, settings.options.identity()])
    work.parent.mkdir(parents=True, exist_ok=True)
    with locked(work.parent):
        if (work / "plan").exists() and (work / "plan").read_text() != plan:
            if not settings.overwrite:
                raise NatlevError(
                    f"{work}: holds an unfinished run with another teacher, corpus or search; "
                    "repeat its command, or pass --overwrite to discard it"
                )
            shutil.rmtree(work)
        with own_file(work / "plan") as text:
            text.write(plan)


def _valid_bleu(data: DataFolder, teacher: Teacher) -> dict[str, Any]:
    hypotheses = translate(teacher, list(_sources(data, "valid")), data)
    metric = _metric(data)
    score = metric.corpus_score(hypotheses, [data.references("valid")]).score
    caveat = "" if data.knows_references("valid") else f"; {data.inexact_bleu('valid')}"
    note(f"teacher BLEU on valid: {score:.2f} ({metric.get_signature()}){caveat}")
    return {"score": round(score, 2), "signature": str(metric.get_signature())}


def _assemble(
    data: DataFolder,
    chunks: list[_Chunk],
    teacher: Teacher,
    bleu: dict[str, Any] | None,
    settings: DistillSettings,
) -> None:
    with new_data_folder(settings.destdir, settings.overwrite) as folder:
        splits = dict(data.manifest.splits)
        copied = [*files_of(data.prefix("train", TARGET_TEXT))]
        for split in data.splits():
            if of_split := [chunk for chunk in chunks if chunk.split == split]:
                splits[split] = _write_split(data, of_split, folder, settings)
            else:
                stem = data.prefix(split, data.source_lang).stem
                copied += [file for file in data.path.iterdir() if file.name.startswith(f"{stem}.")]
                if isinstance(teacher, PostEditor) and split == "valid":
                    _write_valid_drafts(data, teacher, folder)
        for file in filter(Path.is_file, copied):
            split, _, rest = file.name.split(".", 2)
            shutil.copyfile(file, folder / f"{split}.{data.pair}.{rest}")
        if (data.path / WORD_LIST).is_file():
            shutil.copyfile(inside(data.path, WORD_LIST), folder / WORD_LIST)
        search = {} if settings.translations or settings.post_edit else settings.options.identity()
        made = {"teacher": settings.teacher.name, "valid_bleu": bleu, **search}
        text = data.copy_text_settings(folder)
        manifest = replace(data.manifest, **text, splits=splits, distilled=made)
        if settings.post_edit:
            manifest.draft_lang = FIRST_PASS_LANG
        write_manifest(folder, manifest)
    note(f"wrote {settings.destdir}")


def _write_valid_drafts(data: DataFolder, editor: PostEditor, folder: Path) -> None:
    prefix = folder / f"valid.{data.pair}.{FIRST_PASS_LANG}"
    with BinarizedWriter(prefix, len(data.vocabularies[1])) as writer:
        for source in editor.with_drafts(list(_sources(data, "valid"))):
            writer.add(source.draft or [])


def _write_split(
    data: DataFolder, chunks: list[_Chunk], folder: Path, settings: DistillSettings
) -> SplitFacts:
    split = chunks[0].split
    dropped = Counter({Dropped.EMPTY.value: 0, Dropped.LOOPING.value: 0})
    languages = filter(None, [data.source_lang, data.manifest.draft_lang])
    carried = {language: language for language in languages}
    # An exported model's word list comes from what people wrote, not from the teacher's output.
    for language in (REFERENCES, data.target_lang):
        if data.has(split, language):
            carried.setdefault(REFERENCES, language)
    readers = data.read(split, *carried.values())
    size = max(map(len, data.vocabularies))
    with ExitStack() as stack:
        writers = [
            stack.enter_context(BinarizedWriter(folder / f"{split}.{data.pair}.{language}", size))
            for language in (data.target_lang, *carried, *[FIRST_PASS_LANG] * settings.post_edit)
        ]
        unknown = 0
        chance = random.Random(1)
        for chunk in chunks:
            sides = [reader.block(chunk.start, chunk.size).sentences() for reader in readers]
            if settings.post_edit:
                sides.append(json.loads(chunk.drafts_file.read_bytes()))
            for row in zip(json.loads(chunk.file.read_bytes()), *sides, strict=True):
                if isinstance(row[0], str):
                    dropped[row[0]] += 1
                    continue
                unknown += row[0].count(UNK)
                if settings.restyle and UNK not in row[0] + row[1]:
                    row = (*_restyled(data, row[0], row[1], chance), *row[2:])
                for writer, sentence in zip(writers, row, strict=True):
                    writer.add(sentence)
    drops = ", ".join(f"{count} {reason}" for reason, count in dropped.items())
    if writers[0].size == 0:
        raise NatlevError(f"the teacher gave no usable translation ({drops}); is it trained?")
    note(f"{split}: kept {writers[0].size} pairs with {unknown} unknown tokens; dropped {drops}")
    return SplitFacts(writers[0].size, dict(dropped))


def _restyled(
    data: DataFolder, target: list[int], source: list[int], chance: random.Random
) -> tuple[list[int], list[int]]:
    pair = data.as_text(source, 0), data.as_text(target)
    new = restyled(*pair, chance)
    return (target, source) if new == pair else (data.as_ids(new[1]), data.as_ids(new[0], 0))
