"""Sources that a tidy corpus lacks."""

from commands import natlev, prepare, write

from fairseq_natlev.formats.data_folder import DataFolder


def test_distillation_restyles_some_pairs(text, tmp_path):
    for side, line in (("en", "We do not see the dog."), ("de", "Wir sehen den Hund nicht.")):
        write(text / f"train.{side}", [line] * 100)
    prepare(text, tmp_path / "data", "--sentencepiece-size", 400)
    flags = ("--translations", text / "train.de", "--restyle", "--destdir", tmp_path / "out")
    natlev("distill", tmp_path / "data", *flags)
    folder = DataFolder(tmp_path / "out")
    pairs = [*zip(folder.texts("train", "en", 0), folder.texts("train", "de"), strict=True)]
    assert ("We don't see the dog", "Wir sehen den Hund nicht") in pairs
    assert all(source.endswith(".") == target.endswith(".") for source, target in pairs)
