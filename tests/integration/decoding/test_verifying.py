"""The teacher verifies the lines that its student is unsure of."""

import json
import shutil

import numpy as np
import pytest
import torch
from commands import (
    OPTIMISER,
    generate,
    lines_of,
    natlev,
    prepare,
    run,
    spawn,
    text_of,
    train,
    write,
)
from fairseq.data import Dictionary

from fairseq_natlev import NatlevError, Review, Translator
from fairseq_natlev.convert.pretrained import load_pretrained
from fairseq_natlev.export import tuning
from fairseq_natlev.formats import model_files
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.generators.base import Hypothesis, Request
from fairseq_natlev.symbols import UNK
from fairseq_natlev.tasks.spelling import Spelling

PROMPT = "translate English to German:"


def student_of(original, text, folder, *flags):
    prepare(text, folder / "data", "--vocabulary-from", original)
    natlev("align", folder / "data")
    model = "--task natlev_fertility --arch natlev_fertility --criterion natlev_fertility".split()
    start = ("--teacher", original, "--teacher-init", "all", "--spare-slots", 1, *flags)
    length = (
        "--max-update",
        1,
        "--max-tokens",
        60,
        "--disable-validation",
        "--no-save-optimizer-state",
    )
    command = (folder / "data", "--user-dir", "fairseq_natlev", *model, *start, *OPTIMISER, *length)
    run("fairseq-train", *command, "--save-dir", folder)
    natlev(
        "export",
        folder / "data",
        "--path",
        folder / "checkpoint_last.pt",
        "--no-tune",
        "--destdir",
        folder / "m",
    )
    return folder / "m"


@torch.no_grad()
def greedy(original, lines, tokens):
    tokenizer = load_pretrained("AutoTokenizer", original)
    inputs = tokenizer(lines, padding=True, return_tensors="pt")
    model = load_pretrained("AutoModelForSeq2SeqLM", original)
    found = model.generate(**inputs, num_beams=1, max_new_tokens=tokens, forced_eos_token_id=None)
    return tokenizer.batch_decode(found, skip_special_tokens=True)


def as_fairseq_prints(model, text):
    """The text as a teacher writes it, with <unk> for the letters that it lacks."""
    folder = ModelFolder(model)
    lacking = folder.manifest.teacher.unknown_tokens
    tokens = [UNK if token in lacking else token for token in folder.as_ids(text, 1)]
    assert UNK in tokens
    dictionary = Dictionary.load(str(model / "dict.de.txt"))
    found = Hypothesis(tokens, [0.0] * (len(tokens) + 1), 1, verified=True)
    printed = Spelling(dictionary, folder, folder).tokens(Request([5]), found)
    return dictionary.string(printed, "sentencepiece")


def test_a_student_of_t5_small_has_its_greedy_text(t5_small, text, tmp_path):
    write(text / "train.de", ["das cœur .", *lines_of(text / "train.de")[1:]])
    frozen = ("--freeze-encoder", "--freeze-embeddings", "--decoder-layers", 1)
    model = student_of(t5_small, text, tmp_path, "--prompt", PROMPT, *frozen)
    lines = [
        "This item is not in stock.",
        "Take one tablet twice a day, with a glass of water, and call your doctor if it hurts.",
        "Thank you!",
    ]
    expected = greedy(t5_small, [f"{PROMPT} {line}" for line in lines], 60)
    for backend in ("onnx", "torch"):
        translator = Translator.load(model, backend=backend, verify="always")
        assert translator.translate(lines) == translator.translate(lines, batch_size=1) == expected
    rounded = Translator.load(model, int8=True)
    assert rounded.translate(lines[::2]) == expected[::2]
    (found,) = rounded.translate_detailed(["Click <b>here</b> to open https://a.org/x today."])
    assert ("<b>hier</b>" in found.text, "https://a.org/x" in found.text) == (True, True)
    student = rounded.with_options(verify="never")
    assert student.translate(lines) == student.translate(lines, batch_size=1)
    (found,) = rounded.translate_detailed(["You can call us on +1 415 555 0134."])
    assert found.text.endswith(("+1 415 555 0134.", "+1 415 555 0134 anrufen."))
    assert as_fairseq_prints(model, "das cœur") == "das cœur"
    served = (model / "teacher/onnx").glob("*int8*")
    assert sum(path.stat().st_size for path in served) < 35e6


def test_a_one_pass_editor_reads_with_the_teachers_positions(hub_model, text, tmp_path):
    frozen = ("--freeze-encoder", "--freeze-embeddings", "--lr", 1, "--warmup-init-lr", 1)
    student = student_of(hub_model("Marian"), text, tmp_path, *frozen)
    prepare(text, tmp_path / "drafted", "--vocabulary-from", student, "--draft-lang", "mt")
    model = "--task natlev_levenshtein --arch natlev_levenshtein --criterion natlev_levenshtein"
    flags = "--user-dir fairseq_natlev --fertility-start --one-pass-edits --draft-lang mt"
    flags += " --max-update 1 --disable-validation"
    start = ("--start-from", student / "model.pt", "--save-dir", tmp_path / "editor")
    run("fairseq-train", tmp_path / "drafted", *model.split(), *OPTIMISER, *flags.split(), *start)
    editor = torch.load(tmp_path / "editor/checkpoint_last.pt")["model"]
    teachers = torch.load(student / "teacher/model.pt")["model"]["decoder.embed.positions"]
    assert torch.equal(editor["reader.embed.positions"], teachers)
    assert not torch.equal(editor["decoder.embed.positions"], teachers)


def test_a_student_of_marian_with_an_encoder_of_its_own(hub_model, text, tmp_path):
    model = student_of(hub_model("Marian"), text, tmp_path)
    lines = lines_of(text / "test.en")
    expected = greedy(hub_model("Marian"), lines, 6)
    for backend in ("onnx", "torch"):
        options = {"verify": "always", "max_len_b": 6, "protect": False}
        assert Translator.load(model, backend=backend, **options).translate(lines) == expected


@pytest.fixture(scope="module")
def carrying(built, data, checkpoint, teacher):
    def make(kind):
        command = ("export", data, "--path", checkpoint(kind), "--teacher", teacher, "--no-tune")
        return built(f"{kind} with its teacher", lambda path: natlev(*command, "--destdir", path))

    return make


NEW = "the old dog can see the small catking today ."


@pytest.fixture
def usual(sources):
    return sorted(sources, key=lambda line: -line.count(" "))[:10]


def test_a_new_word_new_pairs_or_a_short_line_is_doubtful(exported, usual):
    lines = [usual[0], NEW, " ".join(usual[0].split()[::-1]), "the dog ."]
    found = Translator.load(exported("fertility"), doubt_below=-99).translate_detailed(lines)
    assert [Review.DOUBTFUL in own.review for own in found] == [False, True, True, True]


def test_only_doubtful_lines_are_verified_and_only_they_load_the_teacher(carrying, kind, usual):
    translator = Translator.load(carrying(kind), doubt_below=-99)
    assert not any(own.verified for own in translator.translate_detailed(usual))
    assert translator.plain.networks.carried._loaded == []
    assert translator.translate_detailed([NEW])[0].verified
    assert translator.with_options(doubt_below=0).translate_detailed(usual[:1])[0].verified
    (found,) = translator.with_options(verify="never").translate_detailed([NEW])
    assert (found.verified, Review.DOUBTFUL in found.review) == (False, True)


def test_a_line_is_verified_only_if_all_its_sentences_are(carrying, usual):
    translator = Translator.load(carrying("fertility"), doubt_below=-99, split_sentences=True)
    lines = [f"{NEW}\t{usual[0]}", f"{NEW}\t{NEW}"]
    assert [own.verified for own in translator.translate_detailed(lines)] == [False, True]


def test_a_model_with_no_teacher_marks_those_lines(exported, kind, usual):
    found = Translator.load(exported(kind), doubt_below=-99).translate_detailed([NEW, usual[0]])
    assert [Review.DOUBTFUL in own.review for own in found] == [True, False]
    with pytest.raises(NatlevError, match="carries its teacher"):
        Translator.load(exported(kind), verify="always")


def test_both_commands_give_the_teachers_text(carrying, data, teacher, sources):
    model = carrying("fertility")
    expected = generate(data, None, teacher, "--beam", 1).best
    found = natlev("translate", model, "--trace", stdin=text_of(sources))
    assert found.lines == expected
    assert ("verified by the teacher" in found.err, "verified 100%" in found.err) == (True, True)
    assert generate(data, "fertility", model / "model.pt", "--doubt-below", 0).best == expected
    assert generate(data, "fertility", model / "model.pt", "--verify", "never").best != expected


def test_drafting_again_saves_passes_and_keeps_the_text(carrying, sources):
    fixed = Translator.load(carrying("fertility"))
    once, again = (
        translator.translate_detailed(sources, batch_size=1)
        for translator in (fixed, fixed.with_options(search=True))
    )
    assert [own.text for own in again] == [own.text for own in once]
    assert sum(own.iterations for own in again) < sum(own.iterations for own in once)


def test_a_teacher_whose_heads_have_an_odd_width(data, exported, sources, tmp_path):
    widths = ("--encoder-embed-dim", 45, "--decoder-embed-dim", 45)
    train(data, "teacher", tmp_path, 10, *widths, "--disable-validation")
    student = exported("fertility")
    flags = ("--teacher", tmp_path / "checkpoint_last.pt", "--destdir", tmp_path / "m")
    natlev("export", student, "--path", student / "model.pt", *flags)
    scores = []
    for backend in ("onnx", "torch"):
        translator = Translator.load(tmp_path / "m", backend=backend, max_len_b=6)
        scores.append([own.score for own in translator.translate_detailed(sources[:5])])
    assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_a_glossary_works_on_a_verified_line_and_a_users_draft_is_not_written_over(
    carrying, tmp_path
):
    glossary = write(tmp_path / "terms.tsv", ["dog\twaldi"])
    editor = Translator.load(
        carrying("levenshtein"), verify="always", glossary=glossary, keep_bias=99
    )
    sources = ["the dog sees the cat .", "the king sees the cat ."]
    plain, edited = editor.translate_detailed(sources, [None, "der der maus ."])
    assert (plain.verified, "waldi" in plain.text, "katze" in plain.text) == (True, True, True)
    assert (edited.verified, edited.text) == (False, "der der maus .")


def test_verifying_and_npd_need_neither_torch_nor_fairseq(carrying):
    code = f"""
import sys
sys.modules["torch"] = sys.modules["fairseq"] = None
from fairseq_natlev import Translator
model = Translator.load({str(carrying("fertility"))!r})
for own in (model, model.with_options(fertility_decoding="npd")):
    print(own.translate_detailed([{NEW!r}])[0].verified)
"""
    assert spawn("python", "-c", code).lines == ["True", "False"]


def test_a_damaged_teacher_is_refused_if_it_is_needed(carrying, tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_LARGE", 0)
    model = shutil.copytree(carrying("fertility"), tmp_path / "m")
    with (model / "teacher/onnx/float32.weights").open("r+b") as stream:
        stream.write(b"damage")
    assert Translator.load(model, int8=True).translate([NEW]) != [""]
    with pytest.raises(NatlevError, match="damaged"):
        Translator.load(model)


@pytest.mark.parametrize(("most", "is_stored"), [(100, True), (-100, False)])
def test_int8_is_stored_only_if_it_is_close(
    carrying, sources, references, tmp_path, monkeypatch, most, is_stored
):
    model = shutil.copytree(carrying("fertility"), tmp_path / "m")
    monkeypatch.setattr(tuning, "_MOST_INT8_LOSS", most)
    texts = [sources[:8], references[:8]]
    translator = Translator.load(model, int8=True)
    tried = tuning.tune(translator, texts, tuning.Tuning(fixed=["search", "eos_penalty"]))
    tuning.store(translator.folder, tried, texts, print)
    assert ("int8" in json.loads((model / "natlev.json").read_text())["decoding"]) == is_stored


def test_the_shortlist_leaves_a_rare_tokens_slots_every_word(exported, sources):
    listed = Translator.load(exported("fertility"), shortlist=True)
    tables = listed.folder.tables
    tables["frequent"] = np.arange(len(tables["frequent"])) < 2
    tables["shortlist"] = tables["shortlist"] * 0
    whole = listed.with_options(shortlist=False).translate(sources)
    assert listed.with_options().translate(sources) != whole
    tables["rare"] = tables["rare"] | True
    assert listed.with_options().translate(sources) == whole
