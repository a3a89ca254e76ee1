"""Every decoding option changes what a generator gives, or is refused."""

import functools
import sys

import pytest
from commands import ROOT, lines_of

from fairseq_natlev import NatlevError
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.generators import Request
from fairseq_natlev.options import GENERATOR_OPTIONS
from fairseq_natlev.registration import import_plugin
from fairseq_natlev.tasks.checkpoints import load_model
from fairseq_natlev.tasks.decoding import build_generator

FROZEN = ROOT / "tests/frozen"
# A frozen model, and the plugin and class that decode it.
MODELS = {
    "fertility": ("v3/fertility-model", None),
    "CTC with a teacher": ("v4/model", None),
    "levenshtein": ("v3/levenshtein-model", None),
    "levenshtein with a first pass": ("v2/raw-model", None),
    "mask-predict": ("v3/levenshtein-model", ("mask_predict", "ConditionalMaskedModel")),
    "span roll-in": ("v3/levenshtein-model", ("plugin", "SpanModel")),
}
NPD = {"fertility_decoding": "npd", "temperature": 3.0, "nbest": 3}
SEARCH = {"search": True}
# A value that cannot fail to show, and the options that it needs beside it.
CHANGES = {
    "max_iter": (1, {"force_max_iter": True}),
    "force_max_iter": (True, {}),
    "eos_penalty": (-9.0, {"verify": "never"}),
    "candidates": (5, {}),
    "nbest": (3, {"candidates": 5}),
    "max_len_a": (0.5, {"max_len_b": 1}),
    "max_len_b": (3, {}),
    "unkpen": (-99.0, {}),
    "temperature": (9.0, NPD),
    "keep_bias": (-9.0, {}),
    "first_length_scale": (3.0, {}),
    "soft_terms": (True, {}),
    "fertility_decoding": ("npd", {}),
    "npd_samples": (3, NPD),
    "collapse_repeats": (True, {"eos_penalty": 9.0}),
    "int8": (True, {}),
    "seed": (2, NPD),
    "from_nothing": (True, {}),
    "first_pass_penalty": (19.0, {}),
    "search": (True, {"search": False}),
    "search_weight": (9.0, SEARCH),
    "search_beam": (1, SEARCH | {"search_weight": 9.0}),
    "unknown_word_penalty": (0.0, SEARCH),
    "length_bonus": (-50.0, SEARCH),
    "shortlist": (True, {"shortlist": False}),
    "verify": ("always", {}),
    "verify_margin": (99.0, {"verify": "always"}),
    "doubt_below": (0.0, {}),
}


@functools.cache
def loaded(name):
    path, plugin = MODELS[name]
    folder = ModelFolder(FROZEN / path)
    model = load_model([folder.path / "model.pt"], folder)
    if plugin:
        import_plugin(ROOT / "examples" / plugin[0])
        model.generator_class = getattr(sys.modules[plugin[0]], plugin[1]).generator_class
    return model, folder


def decoded(name, options, with_terms):
    model, folder = loaded(name)
    options = {"verify": "doubtful"} | options  # or the teacher's text would hide the student's
    generator = build_generator([model], options, options.get("seed", 1), folder, folder, None)
    lines = lines_of(FROZEN / "v3/input.en")[:6]
    lines += [" ".join(line.split()[::-1]) for line in lines]  # the model is unsure of these
    terms = [[9, 9, 9]] if with_terms else []
    requests = [Request(folder.as_ids(line, 0), terms=terms) for line in lines]
    return generator.generate(requests)


@pytest.mark.parametrize("name", MODELS)
def test_each_option_changes_the_result_or_is_refused(name):
    obeyed = []
    ignored = []
    for option in GENERATOR_OPTIONS:
        value, needed = CHANGES[option]
        with_terms = option == "soft_terms"
        try:
            changed = decoded(name, needed | {option: value}, with_terms)
        except NatlevError:
            continue
        is_same = changed == decoded(name, needed, with_terms)
        (ignored if is_same else obeyed).append(option)
    assert ignored == []
    assert len(obeyed) >= 6


@pytest.mark.parametrize("option", ["max_iter", "eos_penalty", "search"])
def test_a_plugins_generator_refuses_what_its_code_never_names(option):
    with pytest.raises(NatlevError, match="is not read by this model's generator"):
        decoded("mask-predict", {option: CHANGES[option][0]}, False)
