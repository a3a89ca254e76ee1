from commands import natlev, write

from fairseq_natlev import Review, Translator


def test_the_model_picks_among_several_targets_or_stays_free(raw_models, tmp_path):
    path = write(tmp_path / "a.tsv", ["dog\tKöter", "dog\tHund", "cat\tMieze", "cat\tKater"])
    other = write(tmp_path / "b.tsv", ["sees\terblickt"])
    flags = ("--glossary", path, "--glossary", other)
    result = natlev("translate", raw_models["fertility"], *flags, stdin="The cat sees the dog.")
    assert result.lines == ["Die katze erblickt den Hund."]
    assert "2 terms have several targets" in result.err
    assert Review.FORCED_TERM in result.err


def test_a_lower_cased_model_gets_lower_cased_terms(exported, tmp_path):
    translator = Translator.load(
        exported("fertility"), glossary=write(tmp_path / "t", ["Dog\tKöter"])
    )
    assert "köter" in translator.translate(["the cat sees the dog ."])[0].split()
