"""The recipes in examples/, for a few updates."""

import json
import re

import pytest
from commands import ROOT, SMALL, assert_refused, lines_of, natlev, write
from hub import PROMPT

from fairseq_natlev import Translator
from fairseq_natlev.formats.model_folder import ModelFolder

SHAPE = f"training.shape={' '.join(SMALL)}"
BRIEF = ["tuning.eos_penalties=0", "training.tokens_per_update=300", "training.average=1"]


def run(recipe, text, *settings, **options):
    folders = ("--corpus", text, "--workdir", text.with_name("some work"))
    return natlev("run", recipe, *folders, "--set", *BRIEF, *settings, **options)


def rows_of(text):
    results = json.loads((text.with_name("some work") / "results.json").read_text())
    return {row["system"]: row for row in results["rows"]}


@pytest.fixture
def given_teacher(data, teacher):
    subwords = [f"corpus.dictionary={data / 'dict.en.txt'}", f"corpus.bpe_codes={data / 'codes'}"]
    return [f"teacher.path={teacher}", *subwords, f"{SHAPE} --post-norm"]


def test_the_demo_trains_both_students_beside_matches_and_takes_an_exports_dictionary(
    text, teacher, exported
):
    given = [f"teacher.path={teacher}", f"corpus.vocabulary_from={exported('fertility')}"]
    given += ["corpus.toy=false", "corpus.bpe_merges=0", f"{SHAPE} --post-norm"]
    brief = ["fertility.updates=1", "fertility.finetune_updates=0", "levenshtein.updates=1"]
    run("demo", text, *given, *brief, "run.stages=prepare distill align fertility levenshtein")
    models = text.with_name("some work") / "untuned"
    assert ModelFolder(models / "fertility").manifest.kind == "fertility"
    assert ModelFolder(models / "levenshtein").manifest.network.info.reads_change_marks


def test_an_editor_of_first_passes_is_not_trained_without_peoples_wording(text, raw_models):
    (text / "train.de").unlink()
    student = f"corpus.vocabulary_from={raw_models['fertility']}"
    assert_refused(run("post_edit", text, student, "corpus.target=de", check=False), "train.de")


def test_a_failed_stage_stops_the_recipe_and_is_not_marked_done(text):
    write(text / "train.de", ["one line"])
    assert_refused(run("distill", text, check=False), "unequal line counts", one_line=False)
    assert not any(text.with_name("some work").glob("done/*"))


def test_a_download_and_an_ablation_that_changes_what_it_names(text, given_teacher, tmp_path):
    for ours, theirs in {"valid": "val", "test": "test_2016_flickr"}.items():
        for side in ("en", "de"):
            (text / f"{ours}.{side}").rename(text / f"{theirs}.{side}")
    settings = [f"corpus.url={text.as_uri()}/{{split}}.{{language}}", "no-positional.updates=2"]
    settings += ["run.stages=prepare distill align no-positional tune-no-positional"]
    natlev(
        "run",
        "nat2018_ablations",
        "--workdir",
        tmp_path / "work",
        "--set",
        *BRIEF,
        *given_teacher,
        *settings,
    )
    generator = Translator.load(tmp_path / "work/models/no-positional", backend="torch").generator
    assert generator.models[0].cfg.no_positional_attention
    assert generator.options.changed() == {}


@pytest.fixture
def editor(tmp_path):
    """The manual's recipe for an editor from scratch."""
    page = (ROOT / "docs/refinement.md").read_text()
    return write(tmp_path / "own.toml", re.findall(r"```toml\n(.*?)```", page, re.DOTALL))


def test_post_editing_does_no_harm_to_good_drafts(text, editor):
    settings = ("corpus.target=de", "corpus.sentencepiece_size=400", "corpus.draft=mt")
    run(editor, text, SHAPE, *settings, "levenshtein.updates=3", "tuning.keep_biases=0 16")
    rows = rows_of(text)
    assert rows["edited"]["bleu"] >= rows["drafts"]["bleu"] > 30
    assert rows["drafts"]["ter"] > 0


def test_the_memory_recipe_edits_matches_from_the_training_pairs(text, editor):
    for side in ("en", "de"):
        write(text / f"test.{side}", lines_of(text / f"train.{side}")[:4])
    settings = (
        "corpus.target=de",
        "corpus.sentencepiece_size=400",
        "levenshtein.decoding=--max-len-b 20",
    )
    run(
        editor,
        text,
        SHAPE,
        "corpus.draft=",
        "corpus.memory_drafts=true",
        "levenshtein.updates=2",
        "tuning.keep_biases=0",
        *settings,
    )
    rows = rows_of(text)
    assert rows["edited"]["bleu"] == rows["drafts"]["bleu"] == 100
    assert rows["without-memory"]["bleu"] < 50


def test_the_t5_recipe_needs_no_training_references(text, t5_small):
    english = ["The vote is closed.", "Thank you, Mr Álvarez.", "The report is on the table."]
    french = ["Le vote est clos.", "Merci, Monsieur Álvarez.", "Le rapport est sur la table."]
    folder = write(text.with_name("news") / "train.en", english * 2).parent
    write(folder / "valid.en", english)
    write(folder / "valid.fr", french)
    more = write(folder / "more.fr", ["Un ornithorynque."])
    result = run(
        "t5_quick",
        folder,
        f"teacher.path={t5_small}",
        f"corpus.target_text={more}",
        "training.lr=1e-4",
    )
    assert "will not do" not in result.err
    assert rows_of(folder)["teacher"]["bleu"] > 50
    model = ModelFolder(folder.with_name("some work") / "models/fertility")
    assert all(map(model.tables.has_word, ["ornithorynque", "rapport"]))
    assert model.manifest.network.info.layers["token"] == (0, 6)
    assert model.manifest.decoding.items() >= {"search": True, "search_beam": 16}.items()


def test_a_pruned_student_learns_its_encoder_and_its_teacher_keeps_the_prompt(text, hub_model):
    teacher = [f"teacher.path={hub_model('trained T5')}", f"teacher.prompt={PROMPT}"]
    settings = ["corpus.target=de", "teacher.distill=false", "fertility.updates=1"]
    settings += ["shallow.epochs=0", "pruned.updates=40", "pruned.ffn_width=12"]
    run("t5_pruned", text, *teacher, *settings, "run.stages=prepare align fertility pruned")
    work = text.with_name("some work")
    errors = re.findall(r'"encoder_error": "(.*?)"', (work / "logs/pruned.log").read_text())
    assert sum(map(float, errors[-8:])) < 0.7 * sum(map(float, errors[:8]))
    whole, pruned = (
        Translator.load(work / "untuned" / name, verify="always", max_len_b=30)
        for name in ("fertility", "pruned")
    )
    manifest = pruned.folder.manifest
    assert not manifest.network.info.prompt
    assert manifest.teacher.info.prompt == whole.folder.manifest.network.info.prompt != ()
    sources = lines_of(text / "test.en")
    assert pruned.translate(sources) == whole.translate(sources)


def test_for_marian_the_name_is_enough(text, hub_model):
    settings = (f"teacher.path={hub_model('Marian')}", "corpus.target=de", "teacher.distill=false")
    run("pretrained", text, *settings, "run.stages=prepare align fertility")
    model = text.with_name("some work") / "untuned/fertility"
    config = Translator.load(model, backend="torch").generator.models[0].cfg
    assert (config.decoder_embed_dim, config.activation_fn, config.output_bias) == (
        16,
        "swish",
        True,
    )


def test_adapting_a_shipped_model_keeps_its_words_and_learns_new_ones(raw_models, tmp_path):
    shipped = raw_models["fertility"]
    text = tmp_path / "text"
    sources = lines_of(ROOT / "tests/frozen/v2/raw.en")
    before = Translator.load(shipped).translate(sources)
    for split in ("train", "valid"):
        write(text / f"{split}.en", ["The dog sleeps."] * 20)
        write(text / f"{split}.de", ["Der Wauwau ruht."] * 20)
    run(
        "adapt",
        text,
        f"corpus.vocabulary_from={shipped}",
        "adapted.updates=40",
        "adapted.warmup=2",
        "training.lr=0.05",
    )
    adapted = tmp_path / "some work/models/adapted"
    assert Translator.load(adapted).translate(["The dog sleeps."]) == ["Der Wauwau ruht."]
    known = [
        word
        for word in re.findall(r"\w+", " ".join(before))
        if ModelFolder(shipped).tables.has_word(word)
    ]
    assert len(known) > 10
    assert all(map(ModelFolder(adapted).tables.has_word, [*known, "Wauwau"]))


def test_a_student_may_be_a_plugins_model_and_plain_ctc_needs_no_aligner(text, given_teacher):
    brief = [f"{name}.minutes=0" for name in ("plain", "fertility", "glat", "ctc-glat", "cmlm")]
    brief += ["levenshtein.minutes=0", "autoregressive.minutes=0", "cmlm.updates=1"]
    brief += ["ctc-glat.updates=1", "corpus.bpe_merges=0", "corpus.splices=0"]
    brief += ["stock.minutes=0", "stock-muon.minutes=0", "paper.minutes=0"]
    brief += ["tuning.first_length_scales=", "report.latency=false"]
    run("baselines", text, *given_teacher, *brief)
    rows = rows_of(text)
    assert (rows["cmlm"]["iterations"], rows["ctc-glat"]["iterations"]) == (10, 1)
    assert not (text.with_name("some work") / "done/align").exists()
