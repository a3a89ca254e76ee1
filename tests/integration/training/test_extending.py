"""What researchers build on: hydra, numbered splits, `from_pretrained`, and models of their own."""

import json
import re
import shutil

import torch
from commands import ROOT, assert_refused, generate, natlev, spawn, text_of, train, write

from fairseq_natlev import Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.models import LevenshteinModel
from fairseq_natlev.tasks import checkpoints


def test_hydra_gets_the_named_size_and_a_relative_path(data, tmp_path):
    settings = f"""# @package _group_
common: {{user_dir: fairseq_natlev, cpu: true}}
task: {{_name: natlev_levenshtein, data: relative}}
model: {{_name: natlev_levenshtein_tiny, decoder_layers: 1}}
criterion: {{_name: natlev_levenshtein}}
optimizer: {{_name: adam}}
lr_scheduler: {{_name: fixed}}
optimization: {{max_update: 1, lr: [0.001]}}
dataset: {{max_tokens: 200, num_workers: 0, disable_validation: true}}
distributed_training: {{distributed_world_size: 1}}
checkpoint: {{save_dir: {tmp_path}}}"""
    write(tmp_path / "tiny.yaml", [settings])
    (tmp_path / "relative").symlink_to(data)
    spawn("fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "tiny", cwd=tmp_path)
    model = checkpoints.load_model([tmp_path / "checkpoint_last.pt"], DataFolder(data))
    assert (model.cfg.encoder_embed_dim, model.cfg.encoder_layers, model.cfg.decoder_layers) == (
        128,
        3,
        1,
    )


def test_from_pretrained_and_further_training_from_an_export(data, exported, sources, tmp_path):
    model = exported("levenshtein")
    hub = LevenshteinModel.from_pretrained(str(model)).eval()
    assert [hub.translate(sources[0])] == Translator.load(model).translate(sources[:1])
    train(
        data, "levenshtein", tmp_path, 1, "--finetune-from-model", model / "model.pt", "--lr", 1e-9
    )
    assert generate(data, "levenshtein", tmp_path / "checkpoint_last.pt").best == hub.translate(
        sources
    )


def test_numbered_splits_keep_their_fertilities(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    for path in data.glob("test.*"):
        for split in ("train1", "valid1"):
            shutil.copy(path, copy / path.name.replace("test", split))
    natlev("align", copy)
    flags = ("--combine-valid-subsets", "--upsample-primary", 2, "--max-tokens", 9000)
    log = train(copy, "fertility", tmp_path, 5, *flags).log
    assert "train1 en-de 40 examples" in log
    assert "valid1 en-de 40 examples" in log


def test_a_fertility_start_begins_with_the_fertility_models_text(
    data, checkpoint, exported, sources, tmp_path
):
    flags = ("--fertility-start", "--start-from", checkpoint("fertility"), "--lr", 1e-9)
    assert "copy_accuracy" in train(data, "levenshtein", tmp_path, 1, *flags).log
    student, lender = (
        checkpoints.load_model([path], DataFolder(data)).state_dict()
        for path in (tmp_path / "checkpoint_last.pt", checkpoint("fertility"))
    )
    assert all(torch.allclose(student[name][: len(w)], w, atol=1e-6) for name, w in lender.items())
    train(
        data,
        "fertility",
        tmp_path / "shallow",
        1,
        *flags[1:],
        "--decoder-layers",
        1,
        "--encoder-layers",
        1,
    )
    shallow = torch.load(tmp_path / "shallow/checkpoint_last.pt")["model"]
    for side in ("encoder", "decoder"):
        name = f"{side}.layers.%d.feed_forward.input.weight"
        assert torch.allclose(shallow[name % 0], lender[name % 1], atol=1e-6)
    assert torch.allclose(
        shallow["decoder.source_input.weight"],
        lender["decoder.source_input.weight"][96:],
        atol=1e-6,
    )


def test_the_example_plugin_trains_exports_and_runs_without_its_code(
    data, checkpoint, sources, tmp_path
):
    plugin = ("--user-dir", ROOT / "examples/plugin")
    own = (
        "--arch",
        "span_levenshtein_tiny",
        "--criterion",
        "span_levenshtein",
        "--longest-span",
        3,
    )
    train(
        data, "levenshtein", tmp_path, 5, *plugin, *own, "--start-from", checkpoint("levenshtein")
    )
    command = (
        "export",
        data,
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--destdir",
        tmp_path / "m",
    )
    assert_refused(natlev(*command, check=False), "--user-dir")
    natlev(*command, *plugin, "--no-tune")
    found = natlev("translate", tmp_path / "m", "--backend", "onnx", stdin=text_of(sources)).lines
    assert found == generate(data, "levenshtein", tmp_path / "checkpoint_last.pt", *plugin).best
    assert any(found)


def test_a_plugin_that_changes_the_network_and_the_generator_runs_on_torch(data, sources, tmp_path):
    code = """
from fairseq_natlev.generators import FertilityGenerator
from fairseq_natlev.models import FertilityModel, register_with_sizes
class TwoSlots(FertilityGenerator):
    def choose_fertilities(self, logits):
        fertilities = 0 * super().choose_fertilities(logits)
        fertilities[:, 0] = 2
        return fertilities
class Backwards(FertilityModel):
    generator_class = TwoSlots
    def word_logits(self, states):
        return super().word_logits(states).flip(1)
register_with_sizes(Backwards, "backwards")
"""
    plugin = ("--user-dir", write(tmp_path / "backwards/__init__.py", [code]).parent)
    train(data, "fertility", tmp_path, 5, *plugin, "--arch", "backwards_tiny")
    natlev(
        "export",
        data,
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--destdir",
        tmp_path / "m",
        "--no-tune",
        *plugin,
    )
    assert_refused(natlev("translate", tmp_path / "m", check=False), "--user-dir")
    found = natlev("translate", tmp_path / "m", *plugin, stdin=text_of(sources)).lines
    assert found == generate(data, "fertility", tmp_path / "checkpoint_last.pt", *plugin).best
    result = Translator.load(tmp_path / "m", user_dir=plugin[1]).translate_detailed(sources[:1])[0]
    assert result.steps[0].marks[:2] == (2, 0)


@torch.no_grad()
def naive_mask_predict(network, source, passes):
    cache = network.encode([source]).source_cache
    length = 1 + int(network.counts_at_gaps(torch.tensor([[0, 2]]), cache)[0, 1:].argmax())
    tokens = torch.zeros(length, dtype=torch.long)
    scores = torch.zeros(length)
    for done in range(passes):
        places = scores.argsort()[: length * (passes - done) // passes].sort().values
        tokens[places] = network.placeholder
        logits = network.words_at_placeholders(torch.tensor([[0, *tokens, 2]]), cache)
        best = logits.log_softmax(1).max(1)
        tokens[places] = best.indices + 3
        scores[places] = best.values
    return tokens.tolist()


def test_mask_predict_has_its_own_decoding_and_option(
    data, sources, checkpoint, exported, teacher, tmp_path
):
    plugin = ("--user-dir", ROOT / "examples/mask_predict")
    last = tmp_path / "checkpoint_last.pt"
    own = ("--arch", "mask_predict_tiny", "--criterion", "mask_predict", "--lr", 0.002)
    train(
        data, "levenshtein", tmp_path, 60, *plugin, *own, "--start-from", checkpoint("levenshtein")
    )
    model = tmp_path / "m"
    stored = ("--mask-iterations", 1, "--candidates", 3)
    natlev("export", data, "--path", last, "--destdir", model, "--no-tune", *plugin, *stored)

    def translate(*flags, **options):
        return natlev("translate", *flags, *plugin, stdin=text_of(sources), **options)

    once = translate(model).lines
    results = list(map(json.loads, translate(model, "--mask-iterations", 4, "--json").lines))
    refined = [result["text"] for result in results]
    assert {result["iterations"] for result in results} == {4}
    assert refined != once
    flags = ("--mask-iterations", 4, "--iter-decode-with-beam", 3)
    assert generate(data, "levenshtein", last, *plugin, *flags).best == refined
    assert_refused(translate(model, "--mask-iterations", 0, check=False), "from 1 to 1000")
    translator = Translator.load(model, user_dir=plugin[1], mask_iterations=4, candidates=1)
    network = translator.generator.models[0]
    folder = translator.folder
    naive = [naive_mask_predict(network, folder.as_ids(source, 0), 4) for source in sources]
    assert translator.translate(sources) == list(map(folder.as_text, naive))
    history = generate(data, "levenshtein", last, *plugin, "--retain-iter-history", check=False)
    assert_refused(history, "--retain-iter-history", one_line=False)
    reranker = "--iter-decode-with-external-reranker"
    reranked = generate(data, "levenshtein", f"{last}:{teacher}", *plugin, reranker, check=False)
    assert_refused(reranked, "reranker", one_line=False)
    plain = exported("levenshtein")
    assert_refused(translate(plain, "--mask-iterations", 10, check=False), "needs a model of")


def test_the_fertility_models_plugin_changes_training_alone(data, checkpoint, sources, tmp_path):
    plugin = ("--user-dir", ROOT / "examples/noisy_copies")
    flags = (*plugin, "--arch", "noisy_copies_tiny", "--start-from", checkpoint("fertility"))
    flags += ("--lr", 1e-9, "--log-interval", 1)
    logs = [
        train(data, "fertility", tmp_path / n, 1, *flags, "--copy-dropout", n).log for n in "01"
    ]
    whole, blanked = (float(re.search(r'"token_loss": "(.*?)"', log)[1]) for log in logs)
    assert blanked > whole + 1
    last = tmp_path / "1/checkpoint_last.pt"
    natlev("export", data, "--path", last, "--no-tune", "--destdir", tmp_path / "m", *plugin)
    found = Translator.load(tmp_path / "m", backend="onnx").translate(sources)
    assert found == generate(data, "fertility", checkpoint("fertility")).best
