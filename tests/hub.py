"""Tiny Hugging Face models with random weights, saved as the real ones are."""

import json
import shutil

import sentencepiece
import torch
from commands import lines_of, write

PROMPT = "translate English to German:"
SIZES = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 2,
         "decoder_attention_heads": 2, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24,
         "max_position_embeddings": 128, "init_std": 0.3}  # fmt: skip


def make(family, corpus, folder):
    import transformers

    folder.mkdir()
    sentencepiece.SentencePieceTrainer.train(
        input=f"{corpus}/train.en,{corpus}/train.de,{write(folder / 'prompt', [PROMPT] * 50)}",
        model_prefix=folder / "spiece",
        vocab_size=150,
        hard_vocab_limit=False,
        character_coverage=1,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    scored = [line.split() for line in lines_of(folder / "spiece.vocab")]
    if "T5" in family:
        tokenizer, config = _t5(transformers, family, scored)
    else:
        tokenizer, config = _other(transformers, family, [piece for piece, _ in scored[3:]], folder)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    with torch.no_grad():
        if family == "gated T5":
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight))
        for name, weight in model.state_dict().items():
            if "norm" in name or "bias" in name:  # these start trivial
                weight += 0.3 * torch.randn_like(weight)
        if "Marian" in family:  # as in a converted one, whose decoder starts from zeros
            model.get_input_embeddings().weight[config.pad_token_id] = 0
    if family == "trained T5":
        _train(model, tokenizer, corpus)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if "T5" not in family:
        (folder / "spiece.model").unlink()


def _train(model, tokenizer, corpus):
    """Just enough that it ends its sentences."""
    sources, targets = (lines_of(corpus / f"train.{side}") for side in ("en", "de"))
    optimiser = torch.optim.Adam(model.eval().parameters(), 0.02)
    for start in range(0, len(sources), 12):
        prompted = [f"{PROMPT} {line}" for line in sources[start : start + 12]]
        given = {"text_target": targets[start : start + 12], "padding": True}
        batch = tokenizer(prompted, **given, return_tensors="pt")
        batch["labels"][batch["labels"] == 0] = -100
        model(**batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def _t5(transformers, family, scored):
    vocabulary = [(piece, float(score)) for piece, score in scored]
    sizes = {"vocab_size": 160, "d_model": 16, "d_kv": 12, "d_ff": 24, "num_layers": 2}
    sizes |= {"num_heads": 2, "decoder_start_token_id": 0}
    if family == "gated T5":
        sizes |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0), transformers.T5Config(**sizes)


def _other(transformers, family, pieces, folder):
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *pieces]
    if "Marian" in family:
        codes = [">>deu<<", ">>fra<<"] if family == "multilingual Marian" else []
        symbols = ["</s>", "<unk>", *codes, *pieces, "<pad>"]
    ids = {piece: n for n, piece in enumerate(symbols)}
    vocabulary = str(write(folder / "ids.json", [json.dumps(ids)]))
    spm = str(shutil.copy(folder / "spiece.model", folder / "given.model"))
    if family == "M2M100":
        return transformers.M2M100Tokenizer(vocabulary, spm), _m2m(transformers)
    if family == "NLLB":
        return transformers.NllbTokenizer(vocab=ids, merges=[]), _m2m(transformers)
    config = transformers.MarianConfig(
        vocab_size=len(ids),
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=len(ids) - 1,
        decoder_start_token_id=len(ids) - 1,
        eos_token_id=0,
        **SIZES,
    )
    apart = {"target_vocab_file": vocabulary, "separate_vocabs": True}
    own = apart if family == "Marian with two vocabularies" else {}
    return transformers.MarianTokenizer(spm, spm, vocabulary, **own), config


def _m2m(transformers):
    return transformers.M2M100Config(vocab_size=400, **SIZES)
