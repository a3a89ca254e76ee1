"""`natlev score`, and the tables that it shares with the report."""

import json

import pytest
import sacrebleu
from commands import write
from sacrebleu.significance import PairedTest

from fairseq_natlev.cli import main
from fairseq_natlev.text.metrics import length_bands
from fairseq_natlev.text.tables import as_latex, as_markdown

REFERENCES = [" ".join(f"w{n * line % 17}" for n in range(4 + line)) + "." for line in range(30)]
GOOD = [line.replace("w3 ", "") for line in REFERENCES]
BAD = [line.replace("w1", "x").replace("w2", "") for line in REFERENCES]


@pytest.fixture
def score(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"references": REFERENCES, "good": GOOD, "bad": BAD}.items():
        write(tmp_path / name, lines)

    def score(*arguments):
        main(["score", *arguments, "--references", "references"])
        return capsys.readouterr()

    return score


def test_the_figures_are_sacrebleus(score):
    results = json.loads(score("good", "bad", "good", "--format", "json").out)
    good, bad, again = results["rows"]
    for name in ("bleu", "chrf", "ter"):
        expected = getattr(sacrebleu, f"corpus_{name}")(BAD, [REFERENCES]).score
        assert bad[name] == round(expected, 2)
        assert bad[f"{name}_p"] < 0.05 < again[f"{name}_p"]
    test = PairedTest([("a", GOOD), ("b", BAD)], {"": sacrebleu.BLEU()}, [REFERENCES], "bs", 1000)
    assert bad["bleu_interval"] == round(float(test()[1]["BLEU"][1].ci), 2)
    assert results["lines_by_length"] == {"1-10": 6, "11-20": 10, "21-30": 10, "31-40": 4}
    shortest = sacrebleu.corpus_bleu(GOOD[:6], [REFERENCES[:6]]).score
    assert good["bleu_by_length"]["1-10"] == round(shortest, 2)


def test_one_system_has_intervals_and_no_test(score):
    headings, row, *_ = score("good").out.splitlines()
    assert (headings.split(), row.count("±")) == (["System", "BLEU", "chrF", "TER"], 3)


def test_a_file_of_another_length_is_named(score, tmp_path):
    write(tmp_path / "short", GOOD[1:])
    result = score("good", "short")
    assert (result.out, "short" in result.err, result.err.count("\n")) == ("", True, 1)


def test_the_signatures_name_the_bootstrap(score):
    signatures = json.loads(score("good", "--format", "json").out)["signatures"]
    assert all("bs:1000|seed:12345" in signatures[name] for name in ("bleu", "chrf", "ter"))


def test_text_without_spaces_needs_its_language(score, tmp_path):
    for name in ("references", "same"):
        write(tmp_path / name, ["今天下午我们在图书馆见面。"] * 3)
    assert "-t zh" in score("same").err
    assert json.loads(score("same", "-t", "zh", "--format", "json").out)["rows"][0]["bleu"] == 100


def test_a_missing_tokeniser_is_one_line(score, monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ko_mecab.MeCab", None)
    assert score("good", "-t", "ko").err.endswith("`pip install 'sacrebleu[ko]'`\n")


def test_ter_refuses_a_long_line_and_can_be_left_out(score, tmp_path):
    write(tmp_path / "long", ["w " * 251, *GOOD[1:]])
    assert "long, line 1: TER is too slow" in score("long").err
    assert score("long", "--metrics", "bleu", "chrf").out.split()[:3] == ["System", "BLEU", "chrF"]


def test_ter_counts_case_on_request(score, tmp_path):
    write(tmp_path / "upper", map(str.upper, REFERENCES))
    flags = ("upper", "--metrics", "ter", "--format", "json")
    assert json.loads(score(*flags).out)["rows"][0]["ter"] == 0
    assert json.loads(score(*flags, "--ter-case-sensitive").out)["rows"][0]["ter"] == 100


def test_every_length_is_in_one_band():
    assert length_bands([0, 10, 11, 41, 999]) == {"1-10": [0, 1], "11-20": [2], "41+": [3, 4]}


def test_a_name_stays_text_in_markdown_and_latex():
    table = [["System", "BLEU"], [r"[a|b_c] <i> \input{x} 5% &", "1 ± 2"]]
    assert as_markdown(table).split("\n")[2] == r"| \[a\|b\_c] \<i> \\input{x} 5% \& | 1 ± 2 |"
    assert as_latex(table).split("\n")[4] == (
        r"{[}a\textbar{}b\_c] \textless{}i\textgreater{} \textbackslash{}input\{x\} 5\% \&"
        r" & 1 $\pm$ 2 \\"
    )
