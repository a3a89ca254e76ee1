"""The papers' recipes: their flags, their report, and the experiments that follow them."""

import json
import shutil
import statistics

import levt2019_figures
import nat2018_figures
import pytest
from commands import SMALL, lines_of, natlev, write

from fairseq_natlev import Translator
from fairseq_natlev.corpus.prepare import PrepareSettings
from fairseq_natlev.distillation.mixing import prepare_mixed
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks.checkpoints import load_state

BRIEF = [f"training.shape={' '.join(SMALL)}", "training.tokens_per_update=300"]


def test_iwslt_has_subwords_for_each_side_and_scores_valid(text, tmp_path):
    settings = ["corpus.name=iwslt16", "corpus.bpe_merges=60", "run.stages=prepare"]
    natlev("run", "nat2018", "--corpus", text, "--workdir", tmp_path / "w", "--set", *settings)
    data = DataFolder(tmp_path / "w/data")
    english, german = map(set, data.symbols)
    assert "the" in english - german
    assert "der" in german - english
    assert data.splits() == ["train", "valid"]
    separate = PrepareSettings("en", "de", data.path, bpe_merges=60, separate_bpe=True)
    separate.tokenizer = "moses"
    prepare_mixed(separate, [text / "test.en"], None, 0, 0, tmp_path / "mixed")
    mixed = DataFolder(tmp_path / "mixed")
    assert (mixed.symbols, mixed.text_settings) == (data.symbols, data.text_settings)


def run_paper(recipe, text, data, teacher, *settings):
    """With a given teacher, since one that is trained here would write nonsense."""
    work = text.with_name("work")
    given = [f"teacher.path={teacher}", f"corpus.dictionary={data / 'dict.en.txt'}"]
    given += [f"corpus.bpe_codes={data / 'codes'}", *BRIEF]
    command = ("run", recipe, "--corpus", text, "--workdir", work, "--set", *given, *settings)
    log = natlev(*command).out
    (work / "checkpoints/teacher").mkdir()
    shutil.copy(teacher, work / "checkpoints/teacher")
    rows = json.loads((work / "results.json").read_text())["rows"]
    return work, {row["system"]: row for row in rows}, (command, log)


def test_the_nats_report_compares_like_with_like(text, data, teacher, capsys):
    recipe = ['extends = "nat2018"', "[positions]", 'model = "fertility"', "updates = 1"]
    recipe += ["flags = { uniform-copy = true, positions-alone = true }"]
    settings = ["corpus.name=wmt14", "corpus.tokenizer=", "tuning.npd_samples=10"]
    settings += ["fertility.updates=30", "fertility.lr=0.01", "fertility.warmup=5"]
    settings += ["positions.seeds=2", "fertility.finetune_updates=1", "autoregressive.updates=1"]
    settings += ["students.flags=--post-norm", "fertility.decoding=--search"]
    own = write(text.with_name("own.toml"), recipe)
    work, rows, (command, first) = run_paper(own, text, data, teacher, *settings)

    published = {
        name: row["published_bleu"] for name, row in rows.items() if "published_bleu" in row
    }
    assert published == {
        "teacher-beam4": 23.45,
        "fertility-alone": 17.35,
        "finetuned-alone": 17.69,
        "fertility-npd10": 18.66,
    }
    decodings = [
        rows[name]["decoding"] for name in ("teacher", "autoregressive-beam4", "fertility")
    ]
    assert decodings == ["greedy", "beam 4", "our search"]
    seeds = rows["positions"]["bleu_by_seed"]
    assert rows["positions"]["bleu"] == pytest.approx(statistics.mean(seeds), abs=0.01)
    assert rows["positions"]["bleu_spread"] == round(statistics.stdev(seeds), 2) > 0
    rival = load_state(work / "checkpoints/autoregressive/checkpoint_last.pt")["model"]
    lent = load_state(teacher)["model"]["decoder.layers.1.fc1.weight"]
    assert "decoder.layers.1.fc1.weight" not in rival
    assert rival["decoder.layers.0.fc1.weight"].allclose(lent, atol=1e-3)
    model = Translator.load(work / "models/fertility")
    sources = lines_of(text / "test.en")
    assert model.options.changed() == {}
    assert model.translate(sources) == lines_of(work / "output/fertility-alone.txt")
    assert model.translate(sources) != lines_of(work / "output/fertility.txt")
    onnx, torch = (Translator.load(work / "models/positions", backend=b) for b in ("onnx", "torch"))
    assert onnx.translate(sources) == torch.translate(sources)
    assert "| fertility-alone | alone |" in (work / "results.md").read_text()
    assert "fertility-alone & alone &" in (work / "results.tex").read_text()
    assert natlev(*command).out.count("done before") == first.count("== ")

    nat2018_figures.main([str(work), "--corpus", str(text)])
    assert f"| fertility | {rows['fertility-alone']['bleu']} |" in capsys.readouterr().out
    assert {path.name for path in work.glob("figures/*.png")} == {"npd.png", "latency.png"}
    run = nat2018_figures.Run(None, [str(work), "--corpus", str(text)])
    run.data.as_text = len
    lengths = [len(run.data.as_ids(line, 1)) for line in run.references]
    assert run.decode_knowing("positions", nat2018_figures.TrueLength) == lengths


def test_levts_report_and_figures(text, data, teacher, checkpoint, exported):
    write(text / "test.de", [line.replace(" ", "-", 1) for line in lines_of(text / "test.de")])
    settings = ["corpus.name=wmt14", "corpus.tokenizer=", "autoregressive.updates=0"]
    settings += ["levenshtein.updates=1", f"levenshtein.checkpoint={checkpoint('levenshtein')}"]
    settings += ["levenshtein.flags=--no-apply-bert-init"]
    settings += ["training.size=tiny", "tuning.eos_penalties=0 1"]
    settings += ["students.flags=--no-encoder-learned-pos --no-decoder-learned-pos"]
    work, rows, _ = run_paper("levt2019", text, data, teacher, *settings)
    assert rows["levenshtein-alone"]["published_bleu"] == 27.27
    assert "published_bleu" not in rows["levenshtein"]
    assert rows["teacher"]["compound_split_bleu"] != rows["teacher"]["tokenized_bleu"] > 10
    assert Translator.load(work / "models/levenshtein").options.changed().keys() <= {"eos_penalty"}

    brief = ["--set", "levenshtein.updates=1", "training.tokens_per_update=300"]
    levt2019_figures.main(
        [str(work), "--corpus", str(text), "--drafter", str(exported("fertility")), *brief]
    )
    rows = (line.split("|")[2] for line in lines_of(work / "figures/oracle.md")[2:])
    alone, deletions, placeholders = map(float, rows)
    assert alone < deletions != placeholders > alone
    assert len(lines_of(work / "figures/post-editing.md")) == 2 + 5
    assert len([*work.glob("figures/*.png")]) == 3
