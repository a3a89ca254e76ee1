"""The generators' own logic, through `Translator`."""

import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.generators import Request
from fairseq_natlev.generators import fertility as fertility_generator
from fairseq_natlev.generators.levenshtein import Canvas, LevenshteinGenerator
from fairseq_natlev.modules.network import pack


@pytest.fixture(scope="module")
def editor(exported):
    return Translator.load(exported("levenshtein"))


def on_torch(model, **options):
    """For the tests that watch its modules."""
    return Translator.load(model, backend="torch", **options)


def ids(translator, side, line):
    folder = translator.folder
    return folder.vocabularies[side].encode(folder.pipelines[side].encode(line))


def rows_seen_by(module):
    seen = []
    module.register_forward_hook(lambda _, inputs, __: seen.append(inputs[1].rows))
    return seen


@torch.no_grad()
def naive_refinement(model, source, tokens, iterations):
    """Three passes an iteration, one sentence at a time, nothing reused."""
    memory = model.encode([source]).source_cache
    seen = [tokens]

    def read(tokens):
        return model.read(*pack([tokens], model.device), memory, model.token_layers)

    for _ in range(iterations):
        deleted = model.deletion_logits(read(tokens)).argmax(1)
        tokens = [t for t, gone in zip(tokens, deleted, strict=True) if t <= 2 or not gone]
        counts = [*model.gap_logits(read(tokens)).argmax(1).tolist(), 0]
        tokens = [
            x for t, n in zip(tokens, counts, strict=True) for x in [t] + [model.placeholder] * n
        ]
        words = (model.word_logits(read(tokens)).argmax(1) + 3).tolist()
        tokens = [w if t == model.placeholder else t for t, w in zip(tokens, words, strict=True)]
        if tokens in seen:
            break
        seen.append(tokens)
    return tokens[1:-1]


def test_the_shortcuts_change_nothing(editor, sources, references):
    drafts = [*[""] * 20, *references[:20]]  # the second half edits other sentences' translations
    requests = [
        Request(ids(editor, 0, s), ids(editor, 1, d)) for s, d in zip(sources, drafts, strict=True)
    ]
    model = on_torch(editor.folder.path).generator.models[0]
    expected = [naive_refinement(model, r.source, [0, *r.draft, 2], 11) for r in requests]
    ours = editor.generator
    papers = LevenshteinGenerator(ours.backend, ours.options, ours.boundaries, None, ours.tables)
    for generator in (papers, ours):
        assert [ranked[0].tokens for ranked in generator.generate(requests)] == expected


def test_passes_are_reused_and_finished_sentences_leave(exported, sources):
    translator = on_torch(exported("levenshtein"))
    model = translator.generator.models[0]
    encoder_rows = rows_seen_by(model.encoder)
    decoder_rows = rows_seen_by(model.decoder)
    results = translator.translate_detailed(sources)
    assert encoder_rows == [len(sources)]
    assert decoder_rows[-1] < len(sources)
    finished = next(r for r in results if r.converged and len(r.steps) == 3)
    decoder_rows.clear()
    assert translator.translate([finished.source], [finished.text]) == [finished.text]
    assert decoder_rows == [1]


@pytest.mark.parametrize("period", [1, 2, 5])
def test_cycles_of_any_length_stop(period):
    canvas = Canvas(0, Request([4]), [0, 99, 2], 9, None)
    for token in itertools.cycle(range(4, 4 + period)):
        canvas.tokens[1] = token
        canvas.end_iteration()
        if canvas.converged:
            break
    assert canvas.iterations == period + 1


def test_limits_are_kept_and_reported(exported, sources, kind):
    translator = Translator.load(exported(kind), max_len_a=0.5, max_len_b=1, max_iter=0)
    results = translator.translate_detailed(sources)
    unlimited = Translator.load(exported(kind), max_iter=0).translate_detailed(sources)
    for result, free in zip(results, unlimited, strict=True):
        limit = len(ids(translator, 0, result.source)) // 2 + 1
        wanted = len(free.steps[-1].tokens)
        assert len(result.steps[-1].tokens) == min(limit, wanted)
        assert result.hit_length_limit == (wanted > limit)
        assert (result.iterations, result.converged) == (1, kind == "fertility")
    assert sum(result.hit_length_limit for result in results) > len(results) / 2


def test_steps_replay_to_the_result(editor, sources, references):
    for result in editor.translate_detailed(sources, references[::-1]):
        current = result.steps[0].tokens
        for step in result.steps[1:]:
            unmarked = tuple(t for t, mark in zip(step.tokens, step.marks, strict=True) if not mark)
            if step.action == "fill":
                assert unmarked == tuple(token for token in current if token != "[_]")
            else:
                assert current == (step.tokens if step.action == "delete" else unmarked)
            current = unmarked if step.action == "delete" else step.tokens
        assert editor.folder.pipelines[1].decode(current) == result.text


def test_the_first_length_is_scaled_but_not_a_drafts_gaps(exported, sources, references):
    plain, doubled = (
        Translator.load(exported("levenshtein"), first_length_scale=scale, max_iter=0)
        for scale in (1, 2)
    )
    lengths = [
        [len(result.steps[-1].tokens) for result in translator.translate_detailed(sources)]
        for translator in (plain, doubled)
    ]
    assert min(lengths[0]) > 0
    assert lengths[1] == [2 * length for length in lengths[0]]
    assert doubled.translate(sources, references) == plain.translate(sources, references)


def test_keep_bias_orders_the_edits_and_keeps_words_as_typed(exported, sources, references):
    drafts = [f"Ωmega <s> {line} x@@" for line in references[::-1]]
    edits = []
    for bias in (-2, 0, 1, 100):
        results = Translator.load(
            exported("levenshtein"), keep_bias=bias, max_iter=0
        ).translate_detailed(sources, drafts)
        edits.append(sum(sum(s.marks) for r in results for s in r.steps if s.action == "delete"))
    assert edits[0] > edits[1] > edits[2] > edits[3] == 0
    assert [result.text for result in results] == drafts
    with_term = Translator.load(exported("levenshtein"), keep_bias=100).translate(
        sources[:1], drafts[:1], [["Ж"]]
    )
    assert [word for word in with_term[0].split() if word in ("Ωmega", "<s>", "x@@")] == [
        "Ωmega",
        "<s>",
        "x@@",
    ]


TERMS = [
    "hund",
    "die katze",
    "klugen",
    "aufwecken",
    "mäuse",
    "Zürich",
    "<s>",
    "a@@",
    "hühnerhund",
    ".",
]


def assert_whole_and_in_order(terms, line):
    rest = f" {line} "
    for term in terms:
        assert f" {term} " in rest
        rest = " " + rest.split(f" {term} ", 1)[1]


@settings(max_examples=60)
@given(
    st.integers(0, 39),
    st.lists(st.sampled_from(TERMS), max_size=4),
    st.lists(st.sampled_from(TERMS), max_size=6),
)
def test_terms_appear_whole_and_in_order(editor, sources, number, terms, draft):
    (line,) = editor.translate([sources[number]], [" ".join(draft)], [terms])
    assert_whole_and_in_order(terms, line)


@pytest.fixture(scope="module")
def unchanging(exported):
    """An editor that leaves what its drafter wrote as it is."""
    return Translator.load(
        exported("levenshtein"), draft_model=exported("fertility"), keep_bias=99, eos_penalty=-99
    )


@settings(max_examples=40)
@given(st.integers(0, 39), st.lists(st.sampled_from(TERMS), max_size=4))
def test_terms_appear_whole_and_in_order_in_a_drafters_text(unchanging, sources, number, terms):
    (line,) = unchanging.translate([sources[number]], terms=[terms])
    assert_whole_and_in_order(terms, line)


def test_a_term_takes_a_drafters_word_but_none_of_the_users(unchanging, editor, sources):
    drafts = unchanging.translate(sources)
    terms = [["Zürich"]] * 40
    alone = editor.with_options(unchanging.generator.options)
    pairs = zip(
        unchanging.translate(sources, terms=terms),
        alone.translate(sources, drafts, terms),
        strict=True,
    )
    for draft, (replaced, added) in zip(drafts, pairs, strict=True):
        changed = zip(draft.split(), replaced.split(), strict=True)
        assert [new for old, new in changed if new != old] == ["Zürich"]
        assert [word for word in added.split() if word != "Zürich"] == draft.split()


def test_a_term_in_the_draft_is_protected_not_repeated(editor, sources, references):
    drafts = [f"{line[:-2]} Zürich ." for line in references]
    assert any("Zürich" not in line for line in editor.translate(sources, drafts))
    assert all(
        line.split().count("Zürich") == 1
        for line in editor.translate(sources, drafts, [["Zürich"]] * 40)
    )


def test_soft_terms_may_be_deleted(exported, sources):
    results = Translator.load(exported("levenshtein"), soft_terms=True).translate_detailed(
        sources, terms=[["hund"]] * 40
    )
    assert all("".join(result.steps[0].tokens).replace("@@", "") == "hund" for result in results)
    assert any("hund" not in result.text.split() for result in results)


def npd(exported, teacher, **options):
    return Translator.load(
        exported("fertility"), teacher=teacher, fertility_decoding="npd", **options
    )


@pytest.mark.parametrize("kind", ["levenshtein", "fertility"])
@torch.no_grad()
def test_the_winner_is_the_teachers_favourite(exported, teacher, sources, kind):
    several = (
        {"candidates": 6}
        if kind == "levenshtein"
        else {"fertility_decoding": "npd", "temperature": 2}
    )
    translator = Translator.load(exported(kind), teacher=teacher, nbest=6, **several)
    requests = [Request(ids(translator, 0, source)) for source in sources]
    stock = translator.generator.teacher.model
    results = translator.generator.generate(requests)
    assert max(map(len, results)) > 2
    for request, ranked in zip(requests, results, strict=True):
        alone = []
        for found in ranked:
            logits = stock(
                torch.tensor([[*request.source, 2]]), None, torch.tensor([[2, *found.tokens]])
            )[0][0]
            alone.append(
                logits.log_softmax(1)[range(len(logits)), [*found.tokens, 2]].mean().item()
            )
        assert [found.score for found in ranked] == pytest.approx(alone, abs=1e-4)
        assert alone == pytest.approx(sorted(alone, reverse=True), abs=1e-4)
        assert len({tuple(found.tokens) for found in ranked}) == len(ranked)


def test_npd_includes_the_argmax_and_follows_the_seed(exported, teacher, sources):
    def candidates(seed):
        results = npd(exported, teacher, nbest=10, temperature=3, seed=seed).translate_detailed(
            sources
        )
        return [{found.text for found in (result, *result.alternatives)} for result in results]

    argmax = Translator.load(exported("fertility")).translate(sources)
    assert all(text in texts for text, texts in zip(argmax, candidates(1), strict=True))
    assert candidates(1) == candidates(1) != candidates(2)


def test_npd_encodes_once_and_decodes_each_plan_once_in_bounded_passes(
    exported, teacher, sources, monkeypatch
):
    expected = npd(exported, teacher, npd_samples=3000).translate(sources[:3])
    monkeypatch.setattr(fertility_generator, "TOKENS_PER_PASS", 200)
    translator = npd(exported, teacher, npd_samples=3000, backend="torch")
    decoded = []
    student = translator.generator.models[0]
    encoders = [
        rows_seen_by(student.encoder),
        rows_seen_by(translator.generator.teacher.network.encoder),
    ]
    original = translator.generator.backend.copy_pass
    translator.generator.backend.copy_pass = lambda e, rows, copies: (
        decoded.append([*zip(rows, copies, strict=True)]) or original(e, rows, copies)
    )
    assert translator.translate(sources[:3]) == expected
    assert encoders == [[3], [3]]
    everything = [entry for batch in decoded for entry in batch]
    assert 30 < len(everything) == len(set(everything)) < 9000
    assert max(sum(len(copies) for _, copies in batch) for batch in decoded) <= 200


def test_fertility_decodes_in_one_pass_and_can_collapse_repeats(exported, sources):
    translator = on_torch(exported("fertility"), eos_penalty=9, collapse_repeats=True)
    passes = rows_seen_by(translator.generator.models[0].decoder)
    results = translator.translate_detailed(sources)
    assert passes == [len(sources)]
    assert any(len(result.steps) == 3 for result in results)
    for result in results:
        fertility, fill = result.steps[:2]
        assert sum(fertility.marks) == len(fill.tokens)
        assert result.text == translator.folder.pipelines[1].decode(
            t for t, _ in itertools.groupby(fill.tokens)
        )


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_int8_and_plain_torch_give_nearly_the_same(exported, sources, kind, backend):
    def decode(backend, batch_size=64, **options):
        translator = Translator.load(exported(kind), device="cpu", backend=backend, **options)
        results = translator.translate_detailed(sources, batch_size=batch_size)
        return [result.text for result in results], [result.score for result in results]

    exact = decode(backend)
    rounded = decode(backend, int8=True)
    assert sum(a == b for a, b in zip(exact[0], rounded[0], strict=True)) >= 28
    assert rounded[1] != pytest.approx(exact[1], abs=1e-4)
    assert decode("torch") == (exact[0], pytest.approx(exact[1], abs=1e-4))
    assert decode("onnx", 1, int8=True)[0] == decode("onnx", int8=True)[0]


def test_misuse_of_the_python_interface(editor, exported):
    assert editor.translate([], show_progress=True) == []
    with pytest.raises(TypeError, match="not a string"):
        editor.translate("the dog")
    with pytest.raises(TypeError, match="list of terms"):
        editor.translate(["the dog"], terms=["hund"])
    with pytest.raises(NatlevError, match="1 sentences but 0 drafts"):
        editor.translate(["the dog"], drafts=[])
    with pytest.raises(NatlevError, match="need a Levenshtein model"):
        Translator.load(exported("fertility")).translate(["the dog"], ["hund"])
    with pytest.raises(NatlevError, match="unknown option beam"):
        Translator.load(exported("fertility"), beam=4)
