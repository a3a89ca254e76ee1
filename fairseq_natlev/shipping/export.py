"""`natlev export` and `natlev upgrade`: a folder that holds all that a model needs."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..interop.checkpoints import load_model
from ..options import ONLY, overriding
from ..progress import note
from ..runtime import loading
from ..runtime.translator import Translator
from ..store import tables
from ..store.atomic import new_folder
from ..store.checksums import check_files
from ..store.folder import MODEL_FILE, Folder
from ..store.formats import write_record
from ..teachers.checkpoint import Teacher
from ..text import settings as text_files
from ..text.settings import TextSettings, segmented_elsewhere
from . import training_text
from .networks import write_model

_PARTS = ("onnx", tables.FOLDER, loading.DRAFTER, loading.TEACHER, *text_files.FILES)


def export(
    data: Folder,
    paths: Sequence[str | Path],
    destdir: Path,
    bpe_codes: Path | None = None,
    tokenizer: str | None = None,
    overwrite: bool = False,
    *,
    target_bpe_codes: Path | None = None,
    sentencepiece_model: Path | None = None,
    lowercase: bool = False,
    target_text: Path | None = None,
    draft_model: Path | None = None,
    teacher: Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> None:
    """`options` are decoding options to store. With a drafter, it gets those only for fertility."""
    check_files(data.path, data.record)
    text = _text_settings(data, bpe_codes, target_bpe_codes, sentencepiece_model)
    text = replace(
        text, tokenizer=tokenizer or text.tokenizer, lowercase=lowercase or text.lowercase
    )
    if text.pieces is not None and (text.tokenizer or text.merges):
        raise NatlevError("SentencePiece reads raw text, so it takes no --tokenizer or --bpe-codes")
    options, is_raw = dict(options or {}), bool(text.tokenizer or text.pieces)
    drafters = {n: options.pop(n) for n in [*options] if draft_model and ONLY[n] == "fertility"}
    decoding = overriding({"protect": is_raw, "split_sentences": is_raw}, options)
    if teacher and decoding.candidates == 1 and decoding.fertility_decoding != "npd":
        note("the teacher is carried, and used with --fertility-decoding npd or --candidates")
    with new_folder(destdir, overwrite, "model", _is_part_of_a_model) as path:
        model = load_model(paths, data)
        decoding.check_for(model.kind)
        record = data.copy_text_settings(path, text)
        folder = Folder(path, *data.languages)
        folder.record = record
        record |= write_model(model, data, path, Teacher.load(teacher, data) if teacher else None)
        if (data.path / tables.FOLDER).is_dir() and text == data.text_settings:
            shutil.copytree(data.path / tables.FOLDER, path / tables.FOLDER)
        training_text.write_search_tables(data, folder, target_text)
        if decoding.shortlist and not tables.Tables(path).has("shortlist"):
            training_text.write_shortlist(data, folder)
        if draft_model is not None:
            _carry_drafter(draft_model, folder, drafters)
        record |= {
            "kind": model.kind,
            "checkpoints": [Path(checkpoint).name for checkpoint in paths],
            "decoding": decoding.changed(),
            "familiar_spans": training_text.familiar_spans(data, folder) if is_raw else [],
            loading.DRAFTER: draft_model is not None,
        }
        write_record(path, "model", record)
        Translator.load(path, device="cpu")  # refuses stored options that this model cannot follow
    note(f"wrote {destdir}: a {model.kind} model from {len(paths)} checkpoint(s)")


def upgrade(model: Path, destdir: Path | None = None, overwrite: bool = False) -> None:
    """To the current format, with the same text. In place, unless there is a `destdir`."""
    (folder,) = loading.open_folders([model])
    if "decoding" in folder.record and destdir is None:
        note(f"{model} is up to date")
    elif "decoding" in folder.record:
        assert destdir is not None
        check_files(model, folder.record)
        with new_folder(destdir, overwrite, "model", _is_part_of_a_model) as path:
            shutil.copytree(model, path, dirs_exist_ok=True)
    else:
        options = {**loading.stored_options(folder), "protect": False, "split_sentences": False}
        replaces = overwrite or destdir is None
        export(folder, [model / MODEL_FILE], destdir or model, overwrite=replaces, options=options)


def _is_part_of_a_model(name: str) -> bool:
    return name in _PARTS or bool(re.fullmatch(r"dict\..+\.txt", name))


def _text_settings(
    data: Folder, codes: Path | None, target_codes: Path | None, pieces: Path | None
) -> TextSettings:
    own = data.text_settings
    text = own.with_files(codes, target_codes, pieces)
    if own.has_subwords and text != own:
        given = codes or target_codes or pieces
        raise NatlevError(f"{given}: are not the codes or pieces that {data.path} was made with")
    if target_codes and not text.merges:
        raise NatlevError("--target-bpe-codes needs --bpe-codes for the source")
    if not text.has_subwords and segmented_elsewhere(
        data.target_lang, data.vocabularies[1].symbols
    ):
        raise NatlevError(f"{data.path}: holds subwords but no codes; pass --bpe-codes")
    text.check_fits(data.vocabularies[0].symbols, data.dictionary_path(data.source_lang))
    return text


def _carry_drafter(source: Path, editor: Folder, options: Mapping[str, Any]) -> None:
    (drafter,) = loading.open_folders([source])
    loading.check_same_pair(editor, drafter)
    path = editor.path / loading.DRAFTER
    upgrade(source, path)
    record = Folder(path).record
    stored = overriding(record["decoding"], options).changed()
    write_record(path, "model", record | {"decoding": stored})
