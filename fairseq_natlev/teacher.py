"""An autoregressive fairseq `transformer`: it scores outputs and lends students its weights."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import models
from fairseq.data import Dictionary, data_utils
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor

from . import checkpoints
from .errors import NatlevError, flag
from .models import FertilityModel, LevenshteinModel, NatlevModel
from .models.base import Network, Sentences, Vocabularies, pack
from .models.config import NetworkConfig
from .modules import SharedPrefixes, to_device
from .modules.scoring import best_and_normaliser, row_blocks
from .store.folder import Folder
from .symbols import EOS, FIRST_WORD, PAD

Decode = Callable[[Sequence[int], Sentences, SharedPrefixes], Tensor]
"""From source rows and decoder inputs to the states of the tokens that the layout keeps."""


def is_teacher(model: Any) -> bool:
    stock_nat = type(model).__module__.startswith("fairseq.models.nat")
    return isinstance(model, TransformerModelBase) and not stock_nat


class Reading:
    """A batch of sources that the teacher has encoded, ready to judge outputs for any of them."""

    def __init__(
        self, decode: Decode, project: Callable[[Tensor], Tensor], words: int, device: torch.device
    ) -> None:
        self._decode, self._project, self._words, self._device = decode, project, words, device

    @torch.no_grad()
    def word_log_probabilities(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        """[T, words], at each output token and given only the tokens before it."""
        states, layout = self._states(rows, [output[:-1] for output in outputs])
        logits = self._project(states.index_select(0, layout.owners))
        return logits.log_softmax(-1, dtype=torch.float32)[:, FIRST_WORD:]

    @torch.no_grad()
    def token_scores(self, rows: Sequence[int], outputs: Sentences) -> list[list[float]]:
        """The log-probability of each output's tokens and of its </s>."""
        states, layout = self._states(rows, outputs)
        labels = (token for output in outputs for token in (*output, EOS))
        asked = list(zip(layout.owners_on_host, labels, strict=True))
        distinct = sorted(set(asked))
        all_owners, all_labels = to_device(distinct, self._device).T
        scores = []
        for block in row_blocks(len(states), self._words, self._device):
            logits = self._project(states[block])
            part = slice(*(bisect.bisect_left(distinct, (n,)) for n in (block.start, block.stop)))
            owners = all_owners[part] - block.start
            normalisers = best_and_normaliser(logits)[1][:, 0]
            scores.append(logits[owners, all_labels[part]] - normalisers[owners])
        answers = dict(zip(distinct, torch.cat(scores).tolist(), strict=True))
        flat = map(answers.__getitem__, asked)
        return [list(itertools.islice(flat, len(output) + 1)) for output in outputs]

    def _states(self, rows: Sequence[int], outputs: Sentences) -> tuple[Tensor, SharedPrefixes]:
        """Candidates for one source often begin alike, and that part is computed once."""
        inputs = [[EOS, *output] for output in outputs]
        layout = SharedPrefixes(rows, inputs, self._device)
        return self._decode(rows, inputs, layout), layout


class Teacher:
    """Deliberately no `nn.Module`, so that nothing saves, wraps or trains it."""

    def __init__(self, model: Any, name: str, state: dict[str, Any] | None = None) -> None:
        if not is_teacher(model):
            raise NatlevError(f"{name}: a teacher must be an autoregressive fairseq transformer")
        self.model, self.name, self.state = model, name, state
        model.eval()  # after fairseq has prepared it for inference, this returns None

    @classmethod
    def load(cls, path: str | Path, folder: Folder) -> "Teacher":
        state = checkpoints.load_state(path)
        kind = models.ARCH_MODEL_REGISTRY.get(checkpoints.architecture(state), object)
        if not issubclass(kind, TransformerModelBase):
            raise NatlevError(f"{path}: a teacher must be an autoregressive fairseq transformer")
        checkpoints.check_stock_dictionaries(state, folder, path)
        source, target = (
            Dictionary.load(str(folder.dictionary_path(language)))
            for language in (folder.source_lang, folder.target_lang)
        )
        task = SimpleNamespace(source_dictionary=source, target_dictionary=target)
        with torch.random.fork_rng([]):  # a student's start must not depend on having a teacher
            model = models.build_model(state["cfg"].model, task, from_checkpoint=True)
        model.load_state_dict(state.pop("model"), model_cfg=state["cfg"].model)
        state.pop("last_optimizer_state", None)
        teacher = cls(model, str(path), state)
        teacher._check_understands(folder)
        return teacher

    @property
    def limits(self) -> tuple[int, int]:
        """The most source and target tokens, without </s>."""
        source, target = self.model.max_positions()
        return source - 1, target - 1

    def to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> "Teacher":
        weight = next(self.model.parameters())
        if (weight.device, weight.dtype) != (device, dtype):
            self.model.to(device, dtype)
            self.__dict__.pop("network", None)
        return self

    @cached_property
    def network(self) -> Network | None:
        """The same weights in our faster layers, or None if those lack one of its parts."""
        try:
            config = self._config()
        except NatlevError:
            return None
        sizes = Vocabularies.of(*(getattr(self.model, s).dictionary.symbols for s in _SIDES))
        with torch.random.fork_rng([]):
            network = Network(config, sizes, sees="earlier")
        network.word_output.rows = slice(None)  # unlike a student, it predicts </s>
        network.load_state_dict(self._weights("encoder") | self._weights("decoder"))
        weight = next(self.model.parameters())
        return network.to(weight.device, weight.dtype).eval().requires_grad_(False)

    @torch.no_grad()
    def read(self, sources: Sentences) -> Reading:
        network, words = self.network, self.model.decoder.embed_tokens.num_embeddings
        if network is None:
            decoder = self.model.decoder
            device = decoder.embed_tokens.weight.device
            return Reading(self._stock_decode(sources), decoder.output_layer, words, device)
        encoded = network.encode(sources)

        def decode(rows: Sequence[int], inputs: Sentences, layout: SharedPrefixes) -> Tensor:
            tokens = pack(inputs, network.device)[0]
            states = network.decoder.embed(tokens, layout.whole).index_select(0, layout.kept)
            return network.decoder(states, layout, encoded.memory.select(rows))

        def project(states: Tensor) -> Tensor:
            return network.word_output(states, network.output_table)

        return Reading(decode, project, words, network.device)

    def batch(self, sentences: Sentences, left_pad: bool) -> Tensor:
        rows = [torch.tensor(sentence) for sentence in sentences]
        padded = data_utils.collate_tokens(rows, PAD, left_pad=left_pad)
        return padded.to(next(self.model.parameters()).device)  # type: ignore[no-any-return]

    def _stock_decode(self, sources: Sentences) -> Decode:
        if self.model.decoder.adaptive_softmax is not None:
            raise NatlevError(f"{self.name}: a teacher with an adaptive softmax cannot score")
        tokens = self.batch([[*source, EOS] for source in sources], left_pad=True)
        encoded = self.model.encoder(tokens, (tokens != PAD).sum(1))

        def decode(rows: Sequence[int], inputs: Sentences, layout: SharedPrefixes) -> Tensor:
            chosen = self.model.encoder.reorder_encoder_out(encoded, tokens.new_tensor(list(rows)))
            previous = self.batch(inputs, left_pad=False)
            states = self.model.decoder.extract_features(previous, chosen)[0]
            return states[previous != PAD].index_select(0, layout.kept)

        return decode

    def _config(self) -> NetworkConfig:
        return NetworkConfig.rebuild(
            checkpoints.stock_settings(self.model.cfg, NetworkConfig, self.name)
        )

    def _weights(self, side: str, order: Sequence[int] | None = None) -> checkpoints.Weights:
        order = range(len(getattr(self.model, side).layers)) if order is None else order
        layers = [f"{side}.layers.{index}" for index in order]
        return checkpoints.convert_side(self.model.state_dict(), side, layers)

    def _check_understands(self, folder: Folder) -> None:
        """Catches another dictionary of the same size: to a trained teacher its text is noise."""
        trained = (
            self.state is not None and self.state["optimizer_history"][-1]["num_updates"] >= 1000
        )
        splits = [split for split in folder.splits() if folder.has(split, folder.target_lang)]
        if not trained or not splits or self.model.decoder.adaptive_softmax is not None:
            return
        sides = (side.block(0, 64).sentences() for side in folder.read(splits[-1]))
        pairs = [
            pair for pair in zip(*sides, strict=True) if max(map(len, pair)) < min(self.limits)
        ]
        if len(pairs) < 16:
            return
        sources, targets = zip(*pairs, strict=True)
        scores = self.read(sources).token_scores(range(len(pairs)), targets)
        counts = torch.tensor([0, 0, 0, 0, *folder.vocabularies[1].counts.values()]) + 1.0
        guessed = (counts / counts.sum()).log()[[token for target in targets for token in target]]
        if sum(sum(sentence[:-1]) for sentence in scores) < guessed.sum():
            raise NatlevError(
                f"{self.name}: predicts {folder.path} worse than word counts do; "
                "was it trained with another dictionary or in the other direction?"
            )

    def start(self, student: NatlevModel, with_decoder: bool) -> None:
        """Copy the encoder's weights, and perhaps the decoder's, into the student."""
        config, weights = self._config(), self._weights("encoder")
        for side in _SIDES[: 1 + with_decoder]:
            _require_same_stack(config, student.cfg, side, self.name)
        if with_decoder:
            # Separate layers start from the teacher's layers of the same depth.
            order = list(range(student.decoder.shape.layers))
            if isinstance(student, LevenshteinModel):
                for layers in (student.deletion_layers, student.placeholder_layers):
                    order[layers.start : layers.stop] = range(len(layers))
            weights |= self._weights("decoder", order)
            if isinstance(student, FertilityModel):
                weights["decoder.embed.table"] = weights["output_table"]
                student.silence_positional_attention()
        weights = checkpoints.with_placeholder_row(weights, student)
        parameters = dict(student.named_parameters(remove_duplicate=False))
        with torch.no_grad():
            for name, weight in weights.items():
                rows = min(len(weight), len(parameters[name]))  # position tables may differ
                parameters[name][:rows] = weight[:rows]
        tables = [name for name in weights if name.endswith("table")]
        if not all(
            torch.equal(parameters[name], weights[name].to(parameters[name])) for name in tables
        ):
            raise NatlevError(f"{self.name}: has separate embeddings; pass --no-share-embeddings")


_SIDES = ("encoder", "decoder")


def _require_same_stack(
    teacher: NetworkConfig, student: NetworkConfig, side: str, name: str
) -> None:
    sizes = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "learned_pos")
    for option in (*(f"{side}_{size}" for size in sizes), "activation_fn"):
        theirs, ours = getattr(teacher, option), getattr(student, option)
        if theirs != ours:
            raise NatlevError(f"--teacher-init: {flag(option)} is {ours}, but {theirs} in {name}")
    if teacher.shape(side).pre_norm != student.shape(side).pre_norm:
        mend = f"--{side}-normalize-before" if teacher.shape(side).pre_norm else "--post-norm"
        raise NatlevError(f"--teacher-init: {name} places its layer norms differently; pass {mend}")
