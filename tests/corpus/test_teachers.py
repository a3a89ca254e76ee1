"""Teachers that are not a current fairseq checkpoint."""

import json
import shutil
import sys
import types
from argparse import Namespace

import pytest
import sentencepiece
import torch
from commands import (
    SMALL,
    assert_fairseq_refused,
    assert_refused,
    generate,
    lines_of,
    natlev,
    prepare,
    write,
)
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_natlev import NatlevError
from fairseq_natlev.convert import marian
from fairseq_natlev.corpus.distill import DistillSettings, Search, distill, open_teacher
from fairseq_natlev.corpus.prepare import PrepareSettings
from fairseq_natlev.corpus.prepare import prepare as prepare_here
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.models import checkpoints
from fairseq_natlev.modules.config import FertilitySettings
from fairseq_natlev.modules.heads import FertilityNetwork
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.teachers import engines, huggingface
from fairseq_natlev.teachers.scorer import TransformerScorer

CPU = torch.device("cpu")
SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "encoder_attention_heads": 2,
         "decoder_attention_heads": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24,
         "max_position_embeddings": 64, "init_std": 0.3}  # fmt: skip


@pytest.fixture
def few(corpus, data, tmp_path):
    """Six lines, of which prepare drops the second."""
    for side in ("en", "de"):
        lines = lines_of(corpus / f"train.{side}")[:6]
        write(tmp_path / f"text/train.{side}", [lines[0], "", *lines[2:]])
    subwords = {"srcdict": data / "dict.en.txt", "bpe_codes": data / "codes"}
    prepare_here(
        PrepareSettings("en", "de", tmp_path / "data", f"{tmp_path}/text/train", **subwords)
    )
    return DataFolder(tmp_path / "data")


def test_given_translations_stay_beside_their_sources(few, tmp_path):
    lines = ["der hund", "dropped by prepare", "", "die maus", "die " * 9, "das pferd", ""]
    command = (
        "distill",
        few.path,
        "--destdir",
        tmp_path / "out",
        "--chunk-size",
        2,
        "--translations",
    )
    assert_refused(natlev(*command, write(tmp_path / "t", lines[:5]), check=False), "5 lines for 6")
    for shard in (1, 0):
        natlev(*command, write(tmp_path / "t", lines), "--num-shards", 2, "--shard-id", shard)
    out, given = DataFolder(tmp_path / "out"), lines_of(tmp_path / "text/train.en")
    assert out.references("train") == ["der hund", "die maus", "das pferd"]
    assert [out.as_text(s, 0) for s in out.read("train")[0].block(0, 9).sentences()] == [
        given[n] for n in (0, 3, 5)
    ]


@pytest.fixture(scope="module")
def hub_model(tmp_path_factory, corpus):
    """hub_model(family) is the folder of a tiny model with random weights."""
    transformers, root = pytest.importorskip("transformers"), tmp_path_factory.mktemp("hub")
    files = f"{corpus}/train.en,{corpus}/train.de"
    sentencepiece.SentencePieceTrainer.train(
        input=files, model_prefix=root / "spm", vocab_size=70, minloglevel=2
    )
    spm, pieces = (
        str(root / "spm.model"),
        [line.split()[0] for line in lines_of(root / "spm.vocab")[3:]],
    )

    def make(family):
        first = ["</s>", "<unk>"] if family == "Marian" else ["<s>", "<pad>", "</s>", "<unk>"]
        ids = {
            piece: n for n, piece in enumerate([*first, *pieces, *["<pad>"] * (family == "Marian")])
        }
        vocabulary = str(write(root / f"{family}.json", [json.dumps(ids)]))
        torch.manual_seed(0)
        if family == "Marian":
            tokenizer = transformers.MarianTokenizer(spm, spm, vocabulary)
            special = {
                "pad_token_id": len(ids) - 1,
                "decoder_start_token_id": len(ids) - 1,
                "eos_token_id": 0,
            }
            config = transformers.MarianConfig(
                vocab_size=len(ids),
                activation_function="swish",
                scale_embedding=True,
                **SIZES,
                **special,
            )
        elif family == "T5":
            tokenizer = transformers.ByT5Tokenizer()
            config = transformers.T5Config(
                vocab_size=384,
                d_model=16,
                d_kv=8,
                d_ff=16,
                num_layers=1,
                num_heads=2,
                decoder_start_token_id=0,
            )
        else:
            tokenizer = (
                transformers.M2M100Tokenizer(vocabulary, spm)
                if family == "M2M100"
                else transformers.NllbTokenizer(vocab=ids, merges=[])
            )
            config = transformers.M2M100Config(vocab_size=400, **SIZES)
        transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(root / family)
        tokenizer.save_pretrained(root / family)
        return root / family

    return make


@pytest.mark.parametrize(
    ("family", "settings", "first"),
    [
        ("Marian", {}, None),
        ("T5", {"prompt": "translate English to German:"}, None),
        ("M2M100", {}, "__de__"),
        ("NLLB", {"source_code": "eng_Latn", "target_code": "deu_Latn"}, "deu_Latn"),
    ],
)
def test_each_family_is_asked_as_it_expects(hub_model, few, tmp_path, family, settings, first):
    path = hub_model(family)
    if settings:
        with pytest.raises(NatlevError, match=r"--prompt|--source-code"):
            open_teacher(few, DistillSettings(path, tmp_path, Search(), "cpu"))
    teacher = open_teacher(few, DistillSettings(path, tmp_path, Search(beam=2, **settings), "cpu"))
    tokenizer, real, asked = teacher.model.tokenizer, teacher.model.model.generate, []

    def answers(**arguments):
        asked.append((arguments["input_ids"], real(**arguments)))
        tokenizer.tgt_lang = settings.get("target_code", "de")
        return tokenizer(text_target=["der hund"], return_tensors="pt")["input_ids"]

    teacher.model.model.generate = answers
    sources = few.read("train")[0].block(0, 1).sentences()
    assert few.as_text(teacher.targets(sources, 0)[0]).replace(" ", "") == "derhund"
    ((inputs, outputs),) = asked
    text = f"{settings.get('prompt', '')} {few.as_text(sources[0], 0)}".strip()
    assert inputs.tolist() == [tokenizer(text)["input_ids"]]
    assert first is None or tokenizer.convert_ids_to_tokens(int(outputs[0, 1])) == first


def test_a_models_own_code_is_never_run(few, tmp_path):
    pytest.importorskip("transformers")
    classes = {"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"}
    write(tmp_path / "hub/config.json", [json.dumps({"model_type": "own", "auto_map": classes})])
    write(tmp_path / "hub/own.py", [f"open({str(tmp_path / 'ran')!r}, 'w')"])
    with pytest.raises(NatlevError, match="never run"):
        distill(few, DistillSettings(tmp_path / "hub", tmp_path / "out", Search()))
    assert not (tmp_path / "ran").exists()


@torch.no_grad()
def test_a_marian_models_encoder_becomes_the_students(hub_model, few, tmp_path):
    path = str(hub_model("Marian"))
    prepare(tmp_path / "text", tmp_path / "theirs", "--vocabulary-from", path)
    folder, line = DataFolder(tmp_path / "theirs"), "the old dog sees the mice ."
    size = len(folder.vocabularies[0])
    student = FertilityNetwork(
        FertilitySettings(**marian.marian_settings(path)), Vocabularies(size, size, True)
    ).eval()
    marian.start_from_marian(student, path, folder, with_decoder=True)
    inputs = huggingface.load_pretrained("AutoTokenizer", path)(line, return_tensors="pt")
    expected = huggingface.load_pretrained("AutoModelForSeq2SeqLM", path).get_encoder()(**inputs)
    found = student.encode([folder.vocabularies[0].encode(folder.pipelines[0].encode(line))])
    assert torch.allclose(found.states, expected.last_hidden_state[0], atol=1e-4)
    with pytest.raises(NatlevError, match="--vocabulary-from"):
        marian.start_from_marian(student, path, few, with_decoder=False)


def test_a_ctranslate2_folder(few, teacher, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    ctranslate2.converters.FairseqConverter(str(teacher), str(few.path)).convert(
        str(tmp_path / "ct2")
    )
    for name, path in (("a", tmp_path / "ct2"), ("b", teacher)):
        distill(few, DistillSettings(path, tmp_path / name, Search(), "cpu"))
    assert DataFolder(tmp_path / "a").references("train") == DataFolder(tmp_path / "b").references("train")
    write(tmp_path / "ct2/shared_vocabulary.json", ["[]"])
    with pytest.raises(NatlevError, match=r"source\.spm"):
        distill(few, DistillSettings(tmp_path / "ct2", tmp_path / "c", Search(), "cpu"))


def as_version_0_9(model, args, path, monkeypatch):
    """With meters, one input matrix for attention, and no module for the output layer."""
    old = types.ModuleType("fairseq.meters")
    for name in ("AverageMeter", "TimeMeter", "StopwatchMeter"):
        setattr(old, name, type(name, (), {"__module__": old.__name__}))
    weights = dict(model.state_dict())
    del weights["decoder.output_projection.weight"]
    for name in [name for name in weights if ".q_proj." in name]:
        parts = [weights.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[name.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    meters = {
        name: getattr(old, name)() for name in ("AverageMeter", "TimeMeter", "StopwatchMeter")
    }
    state = {"args": args, "model": weights, "extra_state": {"train_meters": meters, "epoch": 1}}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, old.__name__, old)
        torch.save(
            state | {"optimizer_history": [{"best_loss": 0}]},
            path,
            _use_new_zipfile_serialization=False,
        )


@pytest.mark.parametrize("arch", ["transformer", "levenshtein_transformer"])
def test_checkpoints_of_fairseq_0_9(few, tmp_path, monkeypatch, arch):
    flags = [str(few.path), *SMALL, "--arch", arch, "--share-all-embeddings"]
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    cfg = convert_namespace_to_omegaconf(args)
    model = tasks.setup_task(cfg.task).build_model(cfg.model)
    as_version_0_9(model, Namespace(**vars(args)), tmp_path / "old.pt", monkeypatch)
    if arch == "transformer":
        loaded = TransformerScorer.load(tmp_path / "old.pt", few).network
    else:
        loaded = checkpoints.load_model([tmp_path / "old.pt"], few)
    assert torch.equal(
        loaded.decoder.source_input.weight[:48], model.decoder.layers[0].encoder_attn.k_proj.weight
    )
    assert torch.equal(loaded.output_table[:99], model.decoder.embed_tokens.weight[:99])


def test_ctranslate2_takes_hydras_checkpoint_and_fairseq_stands_in_if_it_fails(
    few, teacher, tmp_path, monkeypatch
):
    pytest.importorskip("ctranslate2")
    state, sources = torch.load(teacher), few.read("train")[0].block(0, 9).sentences()
    state["cfg"]["model"] = {
        k: v for k, v in vars(state["cfg"]["model"]).items() if isinstance(v, int | float | str)
    }
    torch.save(state, tmp_path / "hydra.pt")
    loaded = TransformerScorer.load(tmp_path / "hydra.pt", few)
    expected = engines.make_engine(loaded, few, CPU, Search())(sources)
    assert engines.make_engine(loaded, few, CPU, Search("ctranslate2"))(sources) == expected

    def without_cublas(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found")

    monkeypatch.setattr(
        engines,
        "load_ctranslate2",
        lambda *_: types.SimpleNamespace(translate_batch=without_cublas),
    )
    assert engines.make_engine(loaded, few, CPU, Search("auto"))(sources) == expected
    with pytest.raises(NatlevError, match="libcublas"):
        engines.make_engine(loaded, few, CPU, Search("ctranslate2"))


def test_a_teacher_of_another_size_as_the_last_path(data, checkpoint, teacher, tmp_path):
    state = torch.load(shutil.copy(teacher, tmp_path))
    state["model"] = {
        k: v[:-8] if "embed_tokens" in k or "output_pro" in k else v
        for k, v in state["model"].items()
    }
    torch.save(state, tmp_path / "other.pt")
    paths = f"{checkpoint('levenshtein')}:{tmp_path}/other.pt"
    result = generate(
        data, "levenshtein", paths, "--iter-decode-with-external-reranker", check=False
    )
    assert_fairseq_refused(result, "teacher", "entries")
