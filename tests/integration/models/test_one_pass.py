"""Post-edits, and the editor that reads a draft in one pass."""

import json

import pytest
import torch
from commands import lines_of, natlev, write
from hub import PROMPT

from fairseq_natlev import Translator
from fairseq_natlev.backends.torch_loading import load_network
from fairseq_natlev.formats.data_folder import FIRST_PASS_LANG, DataFolder
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.generators import Request
from fairseq_natlev.models.extensions.one_pass import Reader
from fairseq_natlev.symbols import BOS, EOS


@pytest.fixture(scope="module")
def work(built, corpus, hub_model):
    """`natlev run pretrained` and then `natlev run post_edit`, from a tiny T5."""

    def make(folder):
        for name in ("train.en", "train.de", "valid.en", "valid.de"):
            write(folder / "text" / name, lines_of(corpus / name)[: 200 if "train" in name else 6])
        common = ["--corpus", folder / "text", "--set", "corpus.target=de", "corpus.max_pairs=100"]
        common += ["tuning.eos_penalties=0", "teacher.min_bleu=0"]
        student = [f"teacher.path={hub_model('trained T5')}", f"teacher.prompt={PROMPT}"]
        student += ["teacher.distill=false", "fertility.updates=10"]
        student += ["run.stages=prepare align fertility tune-fertility"]
        natlev("run", "pretrained", "--workdir", folder / "student", *common, *student)
        editor = [f"corpus.vocabulary_from={folder / 'student/models/fertility'}"]
        editor += ["levenshtein.updates=3", "tuning.keep_biases=0"]
        natlev("run", "post_edit", "--workdir", folder / "editor", *common, *editor)

    return built("post-editing", make)


def test_post_edits_are_verified_drafts_of_the_last_sources(work):
    data = DataFolder(work / "editor/distilled")
    pairs = zip(data.sources("train"), data.texts("train", "references"), strict=True)
    given = zip(
        *(lines_of(work / f"text/train.{side}")[100:] for side in ("en", "de")), strict=True
    )
    assert set(pairs) <= set(given)
    student = Translator.load(work / "student/models/fertility")
    sides = data.read("train", "en", FIRST_PASS_LANG, "de")
    sources, drafts, targets = (list(side.block(0, 20).sentences()) for side in sides)
    for verify, margin, expected in (("never", 0, drafts), ("always", 2, targets)):
        generator = student.with_options(verify=verify, verify_margin=margin).generator
        assert [h.tokens for (h,) in generator.generate([*map(Request, sources)])] == expected
    assert drafts != targets


def test_in_int8_the_teacher_scores_alike_with_and_without_the_students_states(work):
    student = Translator.load(work / "student/models/fertility", int8=True, verify="always")
    backend = student.generator.backend
    teacher = student.generator.verifier
    source = [5, 9, 20]
    reused = backend.encoder_states(backend.encode([source]), 0)
    verdicts = [
        teacher.begin([source], [states]).step([[teacher.start_token]], [0], [[7]], 0)
        for states in (reused, None)
    ]
    assert verdicts[0] == verdicts[1]


def test_only_the_heads_train_and_the_reader_is_the_teachers_decoder(work, sources):
    paths = work / "student/models/fertility", work / "editor/models/levenshtein"
    student, editor = (Translator.load(path, verify="never") for path in paths)
    assert editor.with_options(keep_bias=99).translate(sources) == student.translate(sources)
    network, teacher = (
        load_network(ModelFolder(paths[1]), f"{p}model.pt") for p in ("", "teacher/")
    )
    source = [5, 9, 20]
    target = [BOS, 7, 30]
    teacher.start_token = BOS
    with torch.no_grad():
        states = Reader(network).states(network.encode([source]), [0], [target])
        theirs = teacher.read_targets([target[1:]], teacher.encode([source]).source_cache)
        expected = teacher.word_logits(theirs)[:, [EOS, *range(4, network.target_size)]]
        assert torch.allclose(Reader(network).logits(states), expected, atol=1e-4)


def test_the_report_sets_the_editor_beside_its_student(work):
    rows = json.loads((work / "editor/results.json").read_text())["rows"]
    assert [row["system"] for row in rows] == ["student", "levenshtein", "levenshtein-verified"]
