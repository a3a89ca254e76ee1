"""Which graphs and tables a network needs on ONNX Runtime, and writing their files."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.int8 import quantize_rows
from ..backends.onnx import decoder_name
from ..backends.onnx_sessions import PRECISIONS, graph_file, weight_file
from ..formats.manifests import Graphs
from ..symbols import FIRST_WORD
from .graph_builder import WeightFile, as_array
from .graphs import NetworkGraph

WeightFiles = Mapping[str, WeightFile]
"""By precision."""


def tables_of(network: Any) -> dict[str, Tensor]:
    """What the back end looks up itself."""
    adapter = getattr(network, "adapter", None)
    bias = network.word_output.bias
    named = {
        "output": network.output_table,
        "bias": None if bias is None else bias[:, None],
        "ranks": adapter and adapter.ranks,
    }
    for side, embed in (("source", network.encoder.embed), ("target", network.decoder.embed)):
        named |= {side: embed.table, f"{side}_positions": embed.positions}
    return {name: table for name, table in named.items() if table is not None}


@torch.no_grad()
def write_graphs(
    network: Any,
    folder: Path,
    student: Any = None,
    students_files: WeightFiles | None = None,
    shares: Sequence[str] = (),
    screen: tuple[Tensor, Tensor] | None = None,
    fine_tables: bool = False,
) -> tuple[Graphs, WeightFiles]:
    """In float32 and in int8. Returns what the manifest must say of them, and their files.

    A teacher `shares` some parts with its student, and in int8 may have a `screen`. Its exact
    logits then need `fine_tables`, with four more bits, which the student holds for it.
    """
    folder.mkdir(parents=True)
    info = network.info
    theirs = students_files or {}
    files = {name: WeightFile(folder / weight_file(name), theirs.get(name)) for name in PRECISIONS}
    graphs = _needed_graphs(network, student, shares)
    for precision, weights in files.items():
        if screen and precision == "int8":  # the last of the two
            graphs["screen"] = partial(NetworkGraph.screen, factors=screen)
        for name, build in graphs.items():
            graph = NetworkGraph(network, weights, precision == "int8")
            if name.startswith("reader"):
                graph.turn_to_the_reader()
            build(graph)
            graph.save(graph_file(name, precision))

    copies_states = not info.has_fertility_pass or network.cfg.copies_encoder_states
    facts = Graphs(info, network.decoder.mask_kind, copies_states, {})
    for name, table in tables_of(network).items():
        own = table[: FIRST_WORD + 1] if name in shares else table
        facts.tables[name] = files["float32"].add(as_array(own)), (len(own), own.shape[1])
        if own is network.output_table and not (fine_tables and own.shape[1] % 2):
            _add_bytes(name, own, fine_tables, facts, files["int8"])
        else:
            step = max(float(own.abs().max()), 1e-9) / np.iinfo(np.int16).max
            rounded = np.round(as_array(own) / step).astype(np.int16)
            facts.rounded_tables[name] = files["int8"].add(rounded), step
    facts.has_cache = "step" in graphs
    facts.shares = list(shares)
    facts.has_screen = screen is not None
    return facts, files


def _needed_graphs(
    network: Any, student: Any, shares: Sequence[str]
) -> dict[str, Callable[[NetworkGraph], None]]:
    """What builds each, by its name."""
    info = network.info
    graphs: dict[str, Callable[[NetworkGraph], None]]
    graphs = {"words": NetworkGraph.words, "attention": NetworkGraph.attention}
    if "encoder" in shares:
        graphs["memory"] = NetworkGraph.memory_by_layer
    else:
        graphs["encoder"] = NetworkGraph.encoder
    for layers in info.layers.values():
        graphs[decoder_name(layers)] = partial(NetworkGraph.decoder, indices=range(*layers))
    if "output" in shares:
        graphs["words"] = partial(NetworkGraph.shared_words, table=student.output_table)
    if info.kind == "teacher":
        graphs["step"] = NetworkGraph.step
    elif info.edits_in_one_pass:
        graphs["reader"] = partial(NetworkGraph.decoder, indices=range(network.cfg.reader_layers))
        graphs["reader_attention"] = NetworkGraph.attention
        graphs["reader_words"] = NetworkGraph.words
        graphs["edits"] = NetworkGraph.one_pass_edits
    elif info.kind == "levenshtein":
        graphs["edits"] = NetworkGraph.edits
    return graphs


def _add_bytes(name: str, table: Tensor, is_fine: bool, facts: Graphs, file: WeightFile) -> None:
    """The output layer has put these very bytes in the file."""
    rounded, steps = quantize_rows(table)
    facts.rounded_tables[name] = file.add(as_array(rounded)), 1.0
    facts.row_steps[name] = file.add(as_array(steps))
    if is_fine:
        errors = table / steps[:, None] - rounded
        low, high = (16 * errors + 8).clamp(0, 15).byte().chunk(2, 1)
        facts.residuals[name] = file.add(as_array(low | high << 4))
