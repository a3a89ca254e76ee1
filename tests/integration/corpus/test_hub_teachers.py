"""Teachers with a vocabulary of their own: from Hugging Face, or converted to CTranslate2."""

import json
import shutil

import pytest
import torch
from commands import assert_refused, natlev, write
from hub import PROMPT

from fairseq_natlev.distillation.distill import DistillSettings, open_teacher
from fairseq_natlev.distillation.teachers import Dropped, Source, TeacherOptions
from fairseq_natlev.formats.data_folder import DataFolder

FRENCH = ("--prompt", "translate English to French:")


def teacher_of(path, data, **options):
    return open_teacher(
        DataFolder(data), DistillSettings(path, data, TeacherOptions(**options), "cpu")
    )


def french_data(folder, sources, *subwords):
    """Sources alone to train on, and a little French to check a teacher's language by."""
    write(folder / "train.en", sources)
    write(folder / "valid.en", ["The report of the committee is on the table in the room."] * 8)
    write(folder / "valid.fr", ["Le rapport de la commission est sur la table dans la salle."] * 8)
    prefixes = ("--trainpref", folder / "train", "--validpref", folder / "valid")
    natlev("prepare", "-s", "en", "-t", "fr", *prefixes, *subwords, "--destdir", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def converted(built, hub_model):
    """A multilingual Marian model as `ct2-transformers-converter` writes it, with its pieces."""
    ctranslate2 = pytest.importorskip("ctranslate2")
    source = str(hub_model("multilingual Marian"))
    converter = ctranslate2.converters.TransformersConverter(
        source, copy_files=["source.spm", "target.spm"]
    )
    return built("converted", lambda folder: converter.convert(str(folder)))


@pytest.mark.parametrize(
    ("family", "settings", "before", "first"),
    [
        ("Marian", {}, "", None),
        ("multilingual Marian", {"target_code": "deu"}, ">>deu<< ", None),
        ("T5", {"prompt": PROMPT}, f"{PROMPT} ", None),
        ("M2M100", {}, "", "__de__"),
        ("NLLB", {"source_code": "eng_Latn", "target_code": "deu_Latn"}, "", "deu_Latn"),
    ],
)
def test_each_family_is_asked_as_it_expects(hub_model, data, family, settings, before, first):
    teacher = teacher_of(hub_model(family), data, engine="transformers", beam=2, **settings)
    tokenizer = teacher.tokens.tokenizer
    real = teacher.model.generate
    asked = []

    def answers(**arguments):
        asked.append((arguments["input_ids"], real(**arguments)))
        tokenizer.tgt_lang = settings.get("target_code", "de")
        ids = tokenizer(text_target="der hund")["input_ids"]
        return torch.tensor([[teacher.model.config.decoder_start_token_id, *ids]])

    teacher.model.generate = answers
    (answer,) = teacher.translate([Source(0, "the dog", [4])])
    assert answer.replace(" ", "") == "derhund"
    ((inputs, outputs),) = asked
    assert inputs.tolist() == [tokenizer(f"{before}the dog")["input_ids"]]
    assert first is None or tokenizer.convert_ids_to_tokens(int(outputs[0, 1])) == first


@pytest.mark.parametrize(
    ("family", "flags", "words"),
    [
        ("T5", [], ["--prompt", "translate English to French:"]),
        ("multilingual Marian", [], ["--target-code", "deu, fra"]),
        ("multilingual Marian", ["--target-code", "de"], ["deu, fra"]),
        ("NLLB", [], ["--source-code"]),
    ],
)
def test_a_teacher_must_know_its_target_language(hub_model, data, tmp_path, family, flags, words):
    command = ("distill", data, "--path", hub_model(family), "--destdir", tmp_path / "out")
    assert_refused(natlev(*command, *flags, check=False), *words)


def test_a_models_own_code_is_never_run(data, tmp_path):
    pytest.importorskip("transformers")
    classes = {"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"}
    write(tmp_path / "hub/config.json", [json.dumps({"model_type": "own", "auto_map": classes})])
    write(tmp_path / "hub/own.py", [f"open({str(tmp_path / 'ran')!r}, 'w')"])
    command = ("distill", data, "--path", tmp_path / "hub", "--destdir", tmp_path / "out")
    assert_refused(natlev(*command, check=False), "never run")
    assert not (tmp_path / "ran").exists()


def test_two_vocabularies_are_refused_for_a_student(hub_model, text, tmp_path):
    flags = ("--trainpref", text / "train", "--destdir", tmp_path / "data", "--vocabulary-from")
    path = hub_model("Marian with two vocabularies")
    result = natlev("prepare", "-s", "en", "-t", "de", *flags, path, check=False)
    assert_refused(result, "separate_vocabs")


def test_a_converted_folder_reads_as_its_own_tokenizer_does(converted, hub_model, data):
    original = teacher_of(
        hub_model("multilingual Marian"), data, engine="transformers", target_code="deu"
    )
    tokens = teacher_of(converted, data, target_code="deu").tokens
    assert tokens.encode("the old dog .") == original.tokens.encode("the old dog .")
    assert tokens.encode("the")[:: len(tokens.encode("the")) - 1] == [">>deu<<", "</s>"]


def test_a_source_with_more_tokens_than_positions_is_dropped(converted, data):
    sources = [Source(0, line, [4]) for line in ("the dog .", "the dog " * 300)]
    short, long = teacher_of(converted, data, target_code="deu", beam=1).translate(sources)
    assert long is Dropped.OVERLONG
    assert short is not Dropped.OVERLONG


def test_a_converted_t5_never_runs_in_float16(hub_model, data, tmp_path, monkeypatch):
    ctranslate2 = pytest.importorskip("ctranslate2")
    source = hub_model("T5")
    ctranslate2.converters.TransformersConverter(str(source)).convert(str(tmp_path / "t5"))
    shutil.copy(source / "spiece.model", tmp_path / "t5")
    real = ctranslate2.Translator
    asked = []

    def on_the_cpu(path, device, compute_type, **_):
        asked.append((device, compute_type))
        return real(path)

    monkeypatch.setattr(ctranslate2, "Translator", on_the_cpu)
    monkeypatch.setattr(
        "fairseq_natlev.distillation.distill.choose_device", lambda _: torch.device("cuda")
    )
    teacher_of(tmp_path / "t5", data, prompt=PROMPT, max_tokens=100)
    assert asked == [("cuda", "float32")]


def test_one_loop_costs_one_pair(t5_small, tmp_path):
    sources = ["Thank you.", "The vote is closed.", "no, " * 12 + "no.", "We agree."]
    data = french_data(tmp_path, sources, "--vocabulary-from", t5_small)
    teacher = ("--path", t5_small, *FRENCH, "--engine", "transformers", "--beam", 2)
    natlev("distill", data, *teacher, "--destdir", tmp_path / "out")
    assert {"Le vote est clos.", "Nous sommes d'accord."} <= {
        *DataFolder(tmp_path / "out").references("train")
    }


def test_rare_letters_are_restored_and_another_language_is_caught(t5_small, raw_models, tmp_path):
    sources = ["Mr Muñoz lives in São Paulo.", "Mrs Álvarez has the floor."]
    data = french_data(tmp_path, sources, "--vocabulary-from", raw_models["fertility"])
    command = ("distill", data, "--path", t5_small, "--beam", 1, "--destdir", tmp_path / "out")
    german = natlev(
        *command,
        "--prompt",
        "translate English to German:",
        "--engine",
        "transformers",
        check=False,
    )
    assert_refused(german, "another language", "--prompt")
    assert "will not do" not in natlev(*command, *FRENCH, "--precision", "int8").err
    first, second = DataFolder(tmp_path / "out").references("train")
    assert "Muñoz" in first
    assert "São Paulo" in first
    assert "Álvarez" in second


def test_a_teacher_reads_the_text_as_given(hub_model, data, tmp_path):
    line = "the dog meets Ñandú ."
    write(tmp_path / "train.en", [line])
    subwords = ("--srcdict", data / "dict.en.txt", "--bpe-codes", data / "codes")
    flags = ("--trainpref", tmp_path / "train", *subwords, "--destdir", tmp_path / "data")
    natlev("prepare", "-s", "en", "-t", "de", *flags)
    assert list(DataFolder(tmp_path / "data").sources("train")) == [line]
