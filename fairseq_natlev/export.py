"""`natlev export`: checkpoints and their data folder to a self-contained model."""

from collections.abc import Sequence
from pathlib import Path

from . import checkpoints
from .errors import NatlevError
from .progress import note
from .store.atomic import new_folder
from .store.folder import CODES, MODEL_FILE, Folder
from .store.formats import write_record
from .symbols import CONTINUATION
from .text.bpe import read_merges, write_merges


def export(
    data: Folder,
    paths: Sequence[str],
    destdir: Path,
    bpe_codes: Path | None = None,
    tokenizer: str | None = None,
    overwrite: bool = False,
) -> None:
    if destdir.resolve() == data.path.resolve():
        raise NatlevError("--destdir must not be the data folder")
    merges = read_merges(bpe_codes) if bpe_codes else None
    if data.record.get("bpe"):
        if merges not in (None, read_merges(data.path / CODES)):
            raise NatlevError(f"{bpe_codes}: are not the codes that {data.path} was made with")
    elif merges is None:
        symbols = data.vocabularies[1].symbols
        if sum(symbol.endswith(CONTINUATION) for symbol in symbols) > len(symbols) / 20:
            raise NatlevError(f"{data.path}: holds subwords but no codes; pass --bpe-codes")
    with new_folder(destdir, overwrite) as folder:
        model = checkpoints.load_model(paths, data)
        checkpoints.save_model(model, data, folder / MODEL_FILE)
        record = data.copy_text_settings(folder)
        if merges is not None:
            write_merges(merges, folder / CODES)
        record["bpe"] |= merges is not None
        record["tokenizer"] = tokenizer or record["tokenizer"]
        made = {"kind": model.kind, "checkpoints": [Path(path).name for path in paths]}
        write_record(folder, "model", record | made)
    note(f"wrote {destdir}: a {model.kind} model from {len(paths)} checkpoint(s)")
