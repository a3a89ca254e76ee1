"""The papers' recipes: their flags, their report, and the experiments that follow them."""

from pathlib import Path

import pytest
from commands import write

from fairseq_natlev import NatlevError
from fairseq_natlev.models.config import FertilityConfig, LevenshteinConfig
from fairseq_natlev.recipes.jobs import Jobs
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.work import Work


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
