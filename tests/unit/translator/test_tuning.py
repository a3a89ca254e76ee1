"""What tuning may choose, with a translator whose text is given."""

from dataclasses import dataclass, replace

from commands import ROOT

from fairseq_natlev.export.tuning import Tuning, objective, tune
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.results import Translation
from fairseq_natlev.translator.plain import PlainTranslator

REFERENCES = ["ein mann in einem roten hemd fährt fahrrad ."] * 50
SHORT = "ein mann in einem roten hemd ."
BETTER = "ein mann in einem roten hemd fährt ."
BY_PENALTY = {
    0: [SHORT] * 50,
    1: [BETTER] * 50,
    2: [*REFERENCES[1:], "ein mann " * 11],
}


@dataclass
class Scripted:
    real: PlainTranslator
    options: DecodingOptions

    def __getattr__(self, name):
        return getattr(self.real, name)

    def remembering(self):
        return self

    def with_options(self, options, **changes):
        return replace(self, options=options)

    def translate_detailed(self, sources, steps):
        rows = zip(sources, BY_PENALTY[self.options.eos_penalty], strict=True)
        return [Translation(source, text, 0, 1, True) for source, text in rows]


def test_a_penalty_under_which_a_line_runs_away_is_not_chosen():
    real = PlainTranslator.load(ROOT / "examples/models/levenshtein")
    translator = Scripted(real, DecodingOptions())
    others = [name for name in vars(translator.options) if name != "eos_penalty"]
    texts = ["a man in a red shirt rides a bike ."] * 50, REFERENCES
    tried = tune(translator, texts, Tuning({"eos_penalty": [0, 1, 2]}, fixed=others))
    assert max(tried, key=lambda options: objective(tried[options])).eos_penalty == 2
    assert [options.eos_penalty for options in tried] == [1, 0, 2]
