"""`natlev export` and `natlev upgrade`: a folder that holds all that a model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..corpus import tables as training_text
from ..corpus.ngrams import MOST_NGRAMS
from ..formats.data_folder import DataFolder
from ..formats.destinations import inside, new_folder, sole_writer, write_manifest
from ..formats.folder import Folder
from ..formats.manifests import MANIFEST, ModelManifest
from ..formats.model_files import file_checksum, is_needed_to_serve
from ..formats.model_folder import (
    DRAFTER,
    MODEL_FILE,
    ModelFolder,
    export_of,
    parts_of_model,
)
from ..formats.tables import FOLDER as TABLES
from ..formats.tables import Tables
from ..generators import generator_class_of, names_read_by
from ..messages import NatlevError, note
from ..modules.network import Network
from ..options import OPTIONS, Use, check_given, overriding
from ..tasks.checkpoints import load_model
from ..text.settings import TextSettings, segmented_elsewhere
from ..translator.plain import PlainTranslator
from .network import write_compact, write_network
from .teacher import teacher_of, write_teacher
from .tuning import check_int8, tune_on_sample, valid_sample


@dataclass
class ExportSettings:
    """The flags of `natlev export`."""

    options: Mapping[str, Any] = field(default_factory=dict)
    """Decoding options to store."""
    tune: bool = True
    overwrite: bool = False
    teacher: Path | Literal[False] | None = None
    """None carries the one that the student started from, if there is one."""
    compact: bool = False
    for_serving: bool = False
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
    is_in_place = any(Path(path).resolve().is_relative_to(destdir.resolve()) for path in paths)
    if is_in_place and (settings.compact or settings.for_serving):
        raise NatlevError(f"{destdir}: holds the weights that this would lose; choose another")
    if settings.compact and (settings.teacher or settings.target_text):
        raise NatlevError("--compact has no room for --teacher or --target-text")
    text = _text_settings(data, settings)
    with new_folder(destdir, settings.overwrite, "model", parts_of_model(destdir)) as path:
        model = load_model(paths, data)
        manifest = ModelManifest(**data.copy_text_settings(path, text), kind=model.kind)
        folder = Folder(path, manifest)
        earlier = export_of(paths[0])
        # An earlier export has its settings, and stock's checkpoint must give stock's text.
        is_tuned = settings.tune and not (earlier or model.is_converted or settings.compact)
        tables = Tables() if settings.compact else _write_tables(data, folder, settings, model)
        can_search = "ngrams" in tables and "search" in names_read_by(generator_class_of(model))
        stored = text_options(text) | {"search": is_tuned and can_search}
        if earlier is not None:
            stored = earlier.manifest.decoding | _new_text_options(earlier, text)
            if earlier.manifest.teacher_only_ranks and settings.teacher is None:
                stored["verify"] = "never"  # or its text would become the teacher's
        decoding = overriding(stored, settings.options)
        decoding.check_for(model.info, "ngrams" in tables)
        manifest.decoding = decoding.changed()
        if settings.compact:
            write_compact(model, paths[0], data, path)
        else:
            manifest.checkpoints = [Path(checkpoint).name for checkpoint in paths]
            manifest.familiar_spans = _familiar_spans(data, folder)
            teacher = teacher_of(paths[0]) if settings.teacher is None else settings.teacher
            manifest.network, files = write_network(model, paths[0], data, path, bool(teacher))
            manifest.architecture = None if manifest.network else model.name
            if teacher:
                manifest.teacher = write_teacher(teacher, model, data, path, files)
            if earlier is not None:
                _carry_over(earlier, manifest, path, settings)
        manifest.checksums = _checksums(path)
        write_manifest(path, manifest)
        translator = PlainTranslator.load(path)  # refuses options that it cannot follow
        check_given(settings.options.keys() & {"verify"}, translator.use)
        if is_tuned:
            tune_on_sample(translator, data, fixed=settings.options.keys())
        elif settings.options.get("int8"):
            check_int8(translator.folder, valid_sample(translator.folder, data))
        if settings.for_serving:
            _keep_what_serves(ModelFolder(path))


def _familiar_spans(data: Folder, model: Folder) -> list[tuple[str, str]]:
    if isinstance(data, ModelFolder):
        return data.manifest.familiar_spans
    if isinstance(data, DataFolder) and model.pipelines[0].reads_raw_text:
        return training_text.familiar_spans(data, model)
    return []


def _keep_what_serves(model: ModelFolder) -> None:
    if model.manifest.network is None:
        raise NatlevError("--for-serving needs a plain model, since the light wheel has no torch")
    int8 = bool(model.manifest.decoding.get("int8"))
    for path in list(model.path.rglob("*")):
        if not is_needed_to_serve(path.as_posix(), int8):
            path.unlink()


def upgrade(model: Path, destdir: Path | None = None, overwrite: bool = False) -> None:
    """Brings a model to the current format, with the same text. In place, without a `destdir`."""
    with sole_writer(destdir or model):
        folder = ModelFolder(model)
        if folder.manifest.needs_upgrade:
            settings = ExportSettings(overwrite=overwrite or destdir is None)
            export(folder, [model / MODEL_FILE], destdir or model, settings)
            note(f"wrote {destdir or model}")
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
    # The iterations are tuned only where there are drafts.
    fixed = (name for name in stored if name == "max_iter" or not OPTIONS[name].tuning)
    return {n: stored[n] for n in fixed if all(need.is_met(use) for need in OPTIONS[n].needs)}


def first_pass_options(student: ModelFolder) -> dict[str, Any]:
    """Those with which a one-pass editor's first pass writes what its student does."""
    options = overriding(student.manifest.decoding, {})
    names = ("search", "search_weight", "unknown_word_penalty", "length_bonus")
    is_editor = student.manifest.kind == "levenshtein"
    penalty = options.first_pass_penalty if is_editor else options.eos_penalty
    return {name: getattr(options, name) for name in names} | {"first_pass_penalty": penalty}


def _new_text_options(earlier: ModelFolder, text: TextSettings) -> dict[str, Any]:
    return text_options(text) if text_options(text) != text_options(earlier.text_settings) else {}


def _carry_over(
    earlier: ModelFolder, manifest: ModelManifest, path: Path, settings: ExportSettings
) -> None:
    """Takes an earlier export's drafter, and its scores if they still hold."""
    if not (settings.options or settings.target_text):
        manifest.tuned = earlier.manifest.tuned
    if earlier.manifest.drafter:
        upgrade(inside(earlier.path, DRAFTER), path / DRAFTER)
        manifest.drafter = True


def _write_tables(
    data: Folder, model: Folder, settings: ExportSettings, network: Network
) -> Tables:
    if network.info.edits_in_one_pass and settings.like is not None:
        student = ModelFolder(settings.like)  # the first pass is still that model's
        student.files.ship(model.path, f"{TABLES}/")
        return student.tables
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
    files = settings.bpe_codes, settings.target_bpe_codes, settings.sentencepiece_model
    text = data.text_settings.with_files(*files)
    if data.text_settings.has_subwords and text != data.text_settings:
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


def _checksums(folder: Path) -> dict[str, str]:
    """A drafter has a manifest of its own."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    listed = (name for name in names if name != MANIFEST and not name.startswith(f"{DRAFTER}/"))
    return {name: file_checksum(folder / name) for name in listed}
