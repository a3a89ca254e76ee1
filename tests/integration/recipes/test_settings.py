"""A setting is obeyed or refused."""

import json
import shutil

from commands import (
    ROOT,
    assert_fairseq_refused,
    assert_refused,
    generate,
    natlev,
    prepare,
    run,
    train,
    write,
)

from fairseq_natlev import Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks.checkpoints import load_state


def test_tuning_keeps_a_models_version_and_upgrade_raises_it(tmp_path):
    model = shutil.copytree(ROOT / "tests/frozen/v2/raw-model/drafter", tmp_path / "m")
    text = (
        "--input",
        write(tmp_path / "a", ["The dog."]),
        "--reference",
        write(tmp_path / "b", ["Der"]),
    )
    natlev("tune", model, *text, "--try", "eos-penalty=0")
    assert json.loads((model / "natlev.json").read_text())["version"] == 2
    natlev("upgrade", model)
    manifest = json.loads((model / "natlev.json").read_text())
    assert manifest["version"] > 2
    assert manifest["network"]["rounded_tables"]


def test_resuming_with_another_size_is_refused_and_with_other_batches_restarts(data, tmp_path):
    train(data, "fertility", tmp_path, 3)
    assert "epoch 1 starts again" in train(data, "fertility", tmp_path, 4, "--max-tokens", 900).log
    assert "starts again" not in train(data, "fertility", tmp_path, 5, "--max-tokens", 900).log
    flags = ("--task", "natlev_fertility", "--criterion", "natlev_fertility", "--max-tokens", 900)
    command = (data, "--user-dir", "fairseq_natlev", *flags, "--save-dir", tmp_path)

    result = run("fairseq-train", *command, "--arch", "natlev_fertility_base", check=False)
    assert_fairseq_refused(result, "natlev_fertility_tiny", "--save-dir")


def test_memory_drafts_are_used_only_when_asked_for_and_pieces_become_text(text, tmp_path):
    prepare(text, tmp_path / "data", "--sentencepiece-size", 400, "--memory-drafts")
    for name, flags in (("plain", ()), ("editor", ("--draft-lang", "memory"))):
        train(tmp_path / "data", "levenshtein", tmp_path / name, 1, *flags)

    states = [load_state(tmp_path / name / "checkpoint_last.pt") for name in ("plain", "editor")]
    assert [bool(getattr(s["cfg"].model, "change_marks", 0)) for s in states] == [False, True]
    result = generate(
        tmp_path / "data", "levenshtein", tmp_path / "plain/checkpoint_last.pt", "--max-len-b", 3
    )
    assert result.numbered("T")[0] == (text / "test.de").read_text().split("\n")[:1]


def test_an_untrained_teacher_is_refused_unless_the_user_insists(text, tmp_path):
    prepare(text, tmp_path / "data", "--bpe", "none")
    train(tmp_path / "data", "teacher", tmp_path, 1)
    command = ("distill", tmp_path / "data", "--path", tmp_path / "checkpoint_last.pt", "--beam", 1)
    command += ("--destdir", tmp_path / "out")
    assert_refused(natlev(*command, check=False), "--min-bleu 0", one_line=False)
    assert "--min-bleu" not in natlev(*command, "--min-bleu", 0, check=False).err


def test_an_adapted_model_appears_once_it_is_tuned_and_keeps_its_settings(
    raw_models, text, tmp_path
):
    start = tmp_path / "start"
    work = tmp_path / "work"
    stored = ("--int8", "--max-len-b", 40, "--protect-pattern", "Rex")
    model = raw_models["fertility"]
    natlev("export", model, "--path", model / "model.pt", "--destdir", start, *stored)
    command = ("run", "adapt", "--corpus", text, "--workdir", work, "--set")
    command += (f"corpus.vocabulary_from={start}", "adapted.updates=2")
    natlev(*command, "run.stages=prepare,align,adapted")
    assert not (work / "models/adapted").exists()
    assert "adapted: done before" in natlev(*command).out
    options = Translator.load(work / "models/adapted").generator.options
    assert (options.int8, options.max_len_b, options.protect_pattern) == (True, 40, ("Rex",))


def test_a_subclass_with_its_own_decoding_is_not_exported_as_the_plain_model(data, tmp_path):
    code = """
from fairseq.models import register_model
from fairseq_natlev.models import LevenshteinModel
@register_model("longer", dataclass=LevenshteinModel.config_class)
class Longer(LevenshteinModel):
    def gap_logits(self, states):
        return super().gap_logits(states) * 1.01
"""
    plugin = ("--user-dir", write(tmp_path / "longer/__init__.py", [code]).parent)
    train(data, "levenshtein", tmp_path, 1, *plugin, "--arch", "longer")
    command = ("export", data, "--path", tmp_path / "checkpoint_last.pt", "--no-tune", *plugin)
    assert "longer has its own gap_logits" in natlev(*command, "--destdir", tmp_path / "m").err
    assert_refused(natlev("translate", tmp_path / "m", check=False), "--user-dir")


def test_extra_sources_are_mixed_in_and_further_tests_are_reported(data, teacher, text, tmp_path):
    extra = write(tmp_path / "more text.en", ["the king sees the king ."] * 200)
    recipe = f"""extends = "toy"
[corpus]
bpe_codes = "{data / "codes"}"
dictionary = "{data / "dict.en.txt"}"
max_pairs = 60
[teacher]
path = "{teacher}"
beam = 1
[students]
init = "none"
[fertility]
updates = 2
finetune_updates = 0
[levenshtein]
updates = 0
[tuning]
npd_samples = []"""
    changes = (f"corpus.extra_sources={extra}", f"report.tests={text / 'valid'}")
    folders = ("--corpus", text, "--workdir", tmp_path / "work")
    natlev("run", write(tmp_path / "own.toml", [recipe]), *folders, "--set", *changes)
    sources = list(DataFolder(tmp_path / "work/distilled").texts("train", "en"))
    assert (len(sources), 30 <= sources.count("the king sees the king .") <= 42) == (60, True)
    risk = json.loads((tmp_path / "work/results.json").read_text())["risk"]
    assert [(row["test"], row["doubtful"] > 0) for row in risk] == [("test", True), ("valid", True)]
