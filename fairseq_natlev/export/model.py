"""`natlev export` and `natlev upgrade`: a folder that holds all that a model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..corpus import tables as training_text
from ..corpus.ngrams import MOST_NGRAMS
from ..errors import NatlevError
from ..formats.data_folder import DataFolder
from ..formats.destinations import inside, new_folder, sole_writer, write_manifest
from ..formats.folder import Folder
from ..formats.manifests import MANIFEST, ModelManifest
from ..formats.model_files import file_checksum
from ..formats.model_folder import (
    DRAFTER,
    MODEL_FILE,
    ModelFolder,
    check_same_pair,
    export_of,
    parts_of_model,
)
from ..formats.tables import FOLDER as TABLES
from ..formats.tables import Tables
from ..models.checkpoints import load_model
from ..modules.network import Network
from ..options import FOR_A_DRAFTER, OPTIONS, Use, overriding
from ..text.settings import TextSettings, segmented_elsewhere
from ..translator.translator import Translator
from ..utils.progress import note
from .networks import write_network
from .teacher import teacher_of, write_teacher
from .tuning import check_int8, tune_on_sample, valid_sample


@dataclass
class ExportSettings:
    """The flags of `natlev export`."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Decoding options to store. A drafter gets those that are only for fertility models."""
    tune: bool = True
    overwrite: bool = False
    draft_model: Path | None = None
    teacher: Path | Literal[False] | None = None
    """None carries the one that the student started from, if there is one."""
    like: Path | None = None
    """The shipped model that training started from."""
    target_text: Path | None = None
    bpe_codes: Path | None = None
    target_bpe_codes: Path | None = None
    sentencepiece_model: Path | None = None
    tokenizer: str | None = None
    lowercase: bool = False


def export(
    data: Folder, paths: Sequence[str | Path], destdir: Path, settings: ExportSettings
) -> None:
    """Writes the mean of the checkpoints `paths`. `data` is their data folder, or a model.

    Raises NatlevError if the parts do not fit each other, and then leaves `destdir` as it was.
    """
    text = _text_settings(data, settings)
    with new_folder(destdir, settings.overwrite, "model", parts_of_model(destdir)) as path:
        model, earlier = load_model(paths, data), export_of(paths[0])
        manifest = ModelManifest(
            **data.copy_text_settings(path, text),
            kind=model.kind,
            checkpoints=[Path(checkpoint).name for checkpoint in paths],
        )
        folder = Folder(path, manifest)
        tables = _write_tables(data, folder, settings, model)
        # An earlier export has its settings, and stock's checkpoint must give stock's text.
        is_tuned = settings.tune and earlier is None and not model.is_converted
        stored = text_options(text) | {"search": is_tuned and "ngrams" in tables}
        if earlier is not None:
            stored = _carry_over(earlier, manifest, settings) | _new_text_options(earlier, text)
        options = dict(settings.options)
        drafter = settings.draft_model
        if drafter is None and earlier is not None and earlier.manifest.drafter:
            drafter = inside(earlier.path, DRAFTER)
        if drafter is not None:
            _carry_drafter(
                drafter, folder, {n: options.pop(n) for n in FOR_A_DRAFTER & set(options)}
            )
            manifest.drafter = True
        decoding = overriding(stored, options)
        decoding.check_for(model.info, "ngrams" in tables)
        manifest.decoding = decoding.changed()
        manifest.network, files = write_network(model, data, path)
        manifest.architecture = None if manifest.network else model.name
        teacher = teacher_of(paths[0]) if settings.teacher is None else settings.teacher
        if teacher:
            manifest.teacher = write_teacher(teacher, model, data, path, files)
        if isinstance(data, ModelFolder):
            manifest.familiar_spans = data.manifest.familiar_spans
        elif isinstance(data, DataFolder) and folder.pipelines[0].reads_raw_text:
            manifest.familiar_spans = training_text.familiar_spans(data, folder)
        manifest.checksums = _checksums(path)
        write_manifest(path, manifest)
        translator = Translator.load(path, device="cpu")  # refuses options that it cannot follow
        if is_tuned:
            tune_on_sample(translator, data, fixed=options.keys())
        elif options.get("int8"):
            check_int8(translator, valid_sample(translator, data))
    note(f"wrote {destdir}: a {model.kind} model from {len(paths)} checkpoint(s)")


def upgrade(model: Path, destdir: Path | None = None, overwrite: bool = False) -> None:
    """Brings a model to the current format, with the same text. In place, without a `destdir`."""
    with sole_writer(destdir or model):
        folder = ModelFolder(model)
        if folder.manifest.needs_upgrade:
            settings = ExportSettings(overwrite=overwrite or destdir is None)
            export(folder, [model / MODEL_FILE], destdir or model, settings)
        elif destdir is None:
            note(f"{model} is up to date")
        else:
            with new_folder(destdir, overwrite, "model", parts_of_model(destdir)) as path:
                folder.files.ship(path)
                if folder.manifest.drafter:
                    upgrade(inside(model, DRAFTER), path / DRAFTER)
                write_manifest(path, folder.manifest)


def text_options(text: TextSettings) -> dict[str, Any]:
    """What a new export turns on because it reads raw text."""
    return dict.fromkeys(["protect", "split_sentences"], bool(text.tokenizer or text.pieces))


def untuned_options(start: ModelFolder, model: ModelFolder) -> dict[str, Any]:
    """The stored options that tuning does not choose, as far as a model can follow them."""
    if model.manifest.network is None:
        return {}
    stored = start.manifest.decoding
    use = Use(model.manifest.network.info, overriding(stored, {}), "ngrams" in model.tables)
    fixed = (name for name in stored if not OPTIONS[name].tuning)
    return {n: stored[n] for n in fixed if all(need.is_met(use) for need in OPTIONS[n].needs)}


def _new_text_options(earlier: ModelFolder, text: TextSettings) -> dict[str, Any]:
    return text_options(text) if text_options(text) != text_options(earlier.text_settings) else {}


def _carry_over(
    earlier: ModelFolder, manifest: ModelManifest, settings: ExportSettings
) -> dict[str, Any]:
    """Takes an earlier export's scores. Returns its decoding options."""
    if not (settings.options or settings.target_text or settings.draft_model):
        manifest.tuned = earlier.manifest.tuned
    return dict(earlier.manifest.decoding)


def _write_tables(
    data: Folder, model: Folder, settings: ExportSettings, network: Network
) -> Tables:
    # The full table would be most of a very small model's files, for a tenth of a BLEU point.
    is_small = sum(weight.numel() for weight in network.parameters()) < MOST_NGRAMS
    most = MOST_NGRAMS // 2 if is_small else MOST_NGRAMS
    tables = training_text.search_tables(data, model, settings.target_text, most)
    if isinstance(data, ModelFolder) and model.text_settings == data.text_settings:
        data.files.ship(model.path, f"{TABLES}/")
        tables = Tables(data.tables | tables)
    elif isinstance(data, DataFolder) and network.info.has_fertility_pass:
        tables |= training_text.shortlist_tables(data)
    if isinstance(data, DataFolder):
        earlier = Tables() if settings.like is None else ModelFolder(settings.like).tables
        tables |= training_text.doubt_tables(data, model, earlier)
    tables.write(model.path)
    return tables


def _text_settings(data: Folder, settings: ExportSettings) -> TextSettings:
    own, files = (
        data.text_settings,
        (settings.bpe_codes, settings.target_bpe_codes, settings.sentencepiece_model),
    )
    text = own.with_files(*files)
    if own.has_subwords and text != own:
        given = next(filter(None, files))
        raise NatlevError(f"{given}: are not the codes or pieces that {data.path} was made with")
    if settings.target_bpe_codes and not text.merges:
        raise NatlevError("--target-bpe-codes needs --bpe-codes for the source")
    if not text.has_subwords and segmented_elsewhere(data.target_lang, data.symbols[1]):
        raise NatlevError(f"{data.path}: holds subwords but no codes; pass --bpe-codes")
    text.check_fits(data.symbols[0], data.dictionary_path(data.source_lang))
    tokenizer = settings.tokenizer or text.tokenizer
    if text.pieces is not None and (tokenizer or text.merges):
        raise NatlevError("SentencePiece reads raw text, so it takes no --tokenizer or --bpe-codes")
    return replace(text, tokenizer=tokenizer, lowercase=settings.lowercase or text.lowercase)


def _carry_drafter(source: Path, editor: Folder, options: Mapping[str, Any]) -> None:
    check_same_pair(editor, ModelFolder(source))
    upgrade(source, editor.path / DRAFTER)
    manifest = ModelFolder(editor.path / DRAFTER).manifest
    manifest.decoding = overriding(manifest.decoding, options).changed()
    write_manifest(editor.path / DRAFTER, manifest)


def _checksums(folder: Path) -> dict[str, str]:
    """A drafter has a manifest of its own."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    listed = (name for name in names if name != MANIFEST and not name.startswith(f"{DRAFTER}/"))
    return {name: file_checksum(folder / name) for name in listed}
