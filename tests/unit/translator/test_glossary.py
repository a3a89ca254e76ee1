import pytest
from commands import write

from fairseq_natlev import Translator
from fairseq_natlev.localization.glossary import Glossary, Hit, apply_terms
from fairseq_natlev.localization.output import Output, even_links


@pytest.mark.parametrize(
    ("terms", "source", "found"),
    [
        ("dog|dog food bowl|hot dog", "Dogs, a hot DOG food bowl, dog", "DOG food bowl|dog"),
        ("学习", "我学习了", "学习"),
        ("IT|US|May", "It is for us, IT may be in May.", "IT|May"),
        (
            "member's seat|e-mail",
            "The member\u2019s seat, an e\u2011mail",
            "member\u2019s seat|e\u2011mail",
        ),
        ("budget", "Open the _Budget menu", "Budget"),
        ("예산", "예산을 예산안", "예산"),
        ("report", "<code>report</code> report.txt", ""),
    ],
)
def test_which_terms_a_source_holds(terms, source, found):
    glossary = Glossary((term, "x") for term in terms.split("|"))
    assert "|".join(hit.source for hit in glossary.find(source)) == found


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_term_replaces_the_models_own_word(raw_models, kind, backend, tmp_path):
    path = write(tmp_path / "terms.tsv", ["dog\tKöter", "the king\tseine Majestät"])
    translator = Translator.load(raw_models[kind], backend=backend, glossary=path)
    lines = ["The cat sees the dog.", "The king sees the cat.", "The cat sees the bird."]
    assert translator.translate(lines) == [
        "Die katze sieht den Köter.",
        "Seine Majestät sieht die katze.",
        "Die katze sieht den vogel.",
    ]


def test_a_term_is_never_glued_to_a_neighbour():
    output = Output("", "cas d'ESB", None)
    output.replace_word((4, 6), "cachés")
    assert output.render() == "cas cachés ESB"
    source = "bar man"
    text = "bar-abc"
    output = Output(source, text, lambda: even_links(text, source))
    apply_terms([Hit((4, 7), "man", ("herr",))], output, lowercase=True)
    assert output.render() == "bar herr"
