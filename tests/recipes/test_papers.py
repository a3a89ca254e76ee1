"""The papers' recipes: their flags, their report, and the experiments that follow them."""

import json
import shutil
import statistics
from pathlib import Path

import levt2019_figures
import nat2018_figures
import pytest
from commands import SMALL, lines_of, natlev, write

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.corpus.prepare import PrepareSettings
from fairseq_natlev.distillation.mixing import prepare_mixed
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.models.config import FertilityConfig, LevenshteinConfig
from fairseq_natlev.recipes.jobs import Jobs
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.work import Work
from fairseq_natlev.tasks.checkpoints import load_state

BRIEF = [f"training.shape={' '.join(SMALL)}", "training.tokens_per_update=300"]


def jobs(recipe, corpus, *changes):
    changes = f"corpus.name={corpus}", "training.workers=1", *changes
    return Jobs(read_recipe(recipe, changes), Work(Path("nowhere")))


def parsed(job):
    found = vars(job.parsed(teacher=None, teacher_init=None, finetune_from_model=None))
    return found | {"tokens": found["max_tokens"] * found["update_freq"][0]}


def unusual(config_class, job):
    """The model's settings that differ from those of a bare --arch."""
    config = vars(config_class.rebuild(job.parsed(teacher=None, teacher_init=None)))
    return {n: v for n, v in config.items() if v != getattr(config_class(), n) and n != "_name"}


def test_the_nat_of_2018():
    wmt = jobs("nat2018", "wmt14")
    base = {
        "lr": [0.00035],
        "warmup_updates": 16000,
        "lr_scheduler": "inverse_sqrt",
        "tokens": 2048,
    }
    base |= {"dropout": 0.1, "label_smoothing": 0, "weight_decay": 0, "adam_eps": 1e-9}
    for job in (wmt.teacher(), wmt.student("fertility")):
        assert parsed(job).items() >= base.items()
    widths = {"encoder_ffn_embed_dim": 512, "decoder_ffn_embed_dim": 512}
    assert unusual(FertilityConfig, wmt.student("fertility")) == widths | {"attention_dropout": 0.1}
    assert parsed(wmt.student("fertility"))["preset"] == "paper"
    assert (wmt.teacher_init, wmt.recipe.teacher.beam) == ("encoder", 1)
    assert (Path(wmt.teacher_path).name, wmt.recipe.training.average) == ("checkpoint_last.pt", 1)
    tuned = {"lr": [2e-5], "lr_scheduler": "fixed", "finetune_lambda": 0.25, "rl_weight": 0.1}
    assert parsed(wmt.finetuned("fertility")).items() >= tuned.items()

    iwslt = jobs("nat2018", "iwslt16")
    small = {"encoder_embed_dim": 278, "decoder_ffn_embed_dim": 507, "warmup_updates": 746}
    assert parsed(iwslt.student("fertility")).items() >= small.items()
    assert parsed(iwslt.teacher()).items() >= (small | {"share_all_embeddings": False}).items()
    assert (iwslt.teacher().updates, iwslt.student("fertility").updates) == (60000, 200000)
    assert (iwslt.recipe.corpus.separate_bpe, iwslt.recipe.report.split) == (True, "valid")


def test_the_levenshtein_transformer_of_2019():
    wmt = jobs("levt2019", "wmt14")
    common = {"lr": [0.0005], "warmup_updates": 10000, "max_update": 300000, "tokens": 65536}
    common |= {"dropout": 0.3, "label_smoothing": 0.1, "weight_decay": 0.01}
    student = wmt.student("levenshtein")
    assert parsed(wmt.teacher()).items() >= common.items()
    assert parsed(student).items() >= (common | {"preset": "paper"}).items()
    learned = {"encoder_learned_pos": True, "decoder_learned_pos": True}
    papers = {"dropout": 0.3, "rollin_own": 0, "draft_dropout": 0, "apply_bert_init": True}
    assert unusual(LevenshteinConfig, student) == papers | learned
    assert student.files == {}


@pytest.mark.parametrize("paper", ["nat2018", "levt2019"])
def test_each_ablation_differs_from_its_paper_only_in_what_its_section_says(paper):
    all_jobs = jobs(f"{paper}_ablations", "multi30k")
    main = "fertility" if paper == "nat2018" else "levenshtein"
    for name, section in all_jobs.recipe.trained.items():
        if name != "autoregressive":
            plain = all_jobs.finetuned(main) if section.finetune else all_jobs.student(main)
            ours = parsed(all_jobs.student(name))
            theirs = parsed(plain)
            changed = {n for n in ours if ours[n] != theirs.get(n)} - {"save_dir"}
            assert changed <= {
                *section.flags,
                *section.finetune_flags,
                *["data"] * section.real_targets,
            }
            assert changed or name == main


def test_the_corpus_and_the_direction_bring_their_figures():
    def published(corpus, source, target):
        changes = f"corpus.source={source}", f"corpus.target={target}"
        return jobs("nat2018", corpus, *changes).recipe.report.published.get("finetuned")

    assert [published("wmt14", "en", "de"), published("wmt14", "de", "en")] == [17.69, 21.47]
    assert published("wmt14", "en", "fr") is published("multi30k", "en", "de") is None
    with pytest.raises(
        NatlevError, match=r"corpus\.name to one of iwslt16, multi30k, wmt14, wmt16"
    ):
        read_recipe("nat2018", ["corpus.name=wmt"])
    with pytest.raises(NatlevError, match=r"corpus\.name to one of"):
        read_recipe("nat2018", ["corpus.name=iwslt16-en-de"])


def test_a_corpus_name_may_have_a_hyphen(tmp_path):
    lines = ['extends = "toy"', "[when.news-crawl]", "fertility.updates = 7"]
    own = write(tmp_path / "own.toml", [*lines, "[when.news-crawl-en-de]", "fertility.lr = 0.5"])
    student = read_recipe(str(own), ["corpus.name=news-crawl"]).sections["fertility"]
    assert (student.updates, student.lr) == (7, 0.5)


def test_a_seed_starts_from_the_model_with_that_seed():
    toy = jobs("toy", "", "fertility.seeds=2", "ctc.seeds=3", "ctc.updates=5")
    starts = [toy.recipe.origin(name) for name in ("ctc", "ctc-seed2", "ctc-seed3")]
    assert starts == ["fertility", "fertility-seed2", "fertility"]
    assert [parsed(toy.student(n))["seed"] for n in ("fertility", "fertility-seed2")] == [1, 2]
    assert parsed(toy.finetuned("fertility-seed2"))["seed"] == 2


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
