"""Every stored format's manifest and version. This is the one place that checks and migrates them.

To change a format, raise its number, migrate the older one in `_migrate`, and add a frozen sample.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import xxhash
from msgspec import Meta, Struct

from ..batches import AttentionMask, Sentences
from ..messages import NatlevError
from ..symbols import BOS, EOS
from ..text.languages import base_language
from .vocabulary import fingerprint, fingerprints

VERSIONS = {"data": 3, "fertilities": 1, "checkpoint": 2, "model": 5, "work": 2}
MANIFEST = "natlev.json"
DAMAGE_ADVICE = "copy or export the model again"
_OWN_CHECKSUM = "record_checksum"
# Keys of a checkpoint's task_state.
_CHECKPOINT_VERSION = "natlev_format"
DICTIONARIES = "natlev_dictionaries"
LANGUAGES = "natlev_languages"

# These become parts of paths, and must not lead out of the folder.
Language = Annotated[str, Meta(pattern=r"\A[\w@+-][\w@+.-]{0,99}\Z")]
FileName = Annotated[str, Meta(pattern=r"\A[\w@+-][\w@+.-]*(/[\w@+-][\w@+.-]*){0,3}\Z")]
Count = Annotated[int, Meta(ge=0)]
ModelKind = Literal["fertility", "levenshtein"]


class Manifest(Struct, kw_only=True, tag_field="format"):
    pass


class TextManifest(Manifest, kw_only=True):
    """What data folders and models share: the languages, and how their text is cut."""

    source_lang: Language
    target_lang: Language
    tokenizer: Literal["moses"] | None = None
    lowercase: bool = False
    bpe: bool = False
    target_bpe: bool = False
    sentencepiece: bool = False
    target_sentencepiece: bool = False


class SplitFacts(Struct, omit_defaults=True):
    pairs: Count
    dropped: dict[str, int]
    tokens: Count | None = None
    unknown: Count | None = None
    exact_references: bool = False
    is_cut: bool = False
    """Whether `--max-pairs` left out the end of its files."""


class DataManifest(TextManifest, kw_only=True, tag="data"):
    draft_lang: Language | None = None
    has_change_marks: bool = False
    max_length: Count = 1023
    splits: dict[str, SplitFacts] = {}
    distilled: dict[str, Any] | None = None
    """The teacher, its search and its BLEU on valid."""


class ModelInfo(Struct, frozen=True):
    """What a network can do, and its limits."""

    kind: Literal["fertility", "levenshtein", "teacher"]
    target_size: Count
    """Also the placeholder's id."""
    source_limit: Count
    target_limit: Count
    source_bos: bool
    layers: dict[str, tuple[Count, Count]]
    """For each head, the range of decoder layers that it reads."""
    uniform_copy: bool = False
    max_fertility: Count | None = None
    """None if the network has no fertility pass."""
    max_insertions: Count | None = None
    spare_slots: Annotated[float, Meta(ge=0, le=4)] = 0.0
    """Above 0, the fertility pass was trained with CTC."""
    prompt: tuple[Count, ...] = ()
    """Tokens that the encoder reads before each source."""
    edits_words: bool = False
    """Whether it learned to keep and delete words whole."""
    reads_change_marks: bool = False
    edits_in_one_pass: bool = False
    needs_drafts: bool = False
    """Whether it never trained on starting from nothing."""
    start_token: Count = EOS
    """What a teacher's decoder reads first."""

    @property
    def has_fertility_pass(self) -> bool:
        return self.max_fertility is not None

    @property
    def source_start(self) -> int:
        """Where a source's own tokens begin among those that the encoder reads."""
        return self.source_bos + len(self.prompt)

    def framed(self, sources: Sentences) -> list[list[int]]:
        """What the encoder reads for each source."""
        start = [BOS, *self.prompt] if self.source_bos else self.prompt
        return [[*start, *source, EOS] for source in sources]


class Graphs(Struct):
    """What the ONNX back end must know of a network's graphs."""

    info: ModelInfo
    mask_kind: AttentionMask = msgspec.field(name="sees")
    copies_encoder_states: bool
    tables: dict[str, tuple[Count, tuple[Count, Count]]]
    """Each embedding table's offset and shape in the file of float32 weights."""
    rounded_tables: dict[str, tuple[Count, float]] = {}
    """The same tables in the file of int8 weights, in 16 bits: each one's offset and unit."""
    row_steps: dict[str, Count] = {}
    """Those that are there in 8 bits instead: the offset of a unit for each row."""
    residuals: dict[str, Count] = {}
    """Those of the latter that have four more bits for each number: the offset of those."""
    has_cache: bool = False
    """Whether a teacher has the graph that writes with a cache of keys and values."""
    has_screen: bool = False
    """Whether in int8 it estimates its logits, and computes only the highest."""
    shares: list[str] = []
    """What a teacher takes from its student: "encoder", and tables but for their first rows."""
    unknown_tokens: list[Count] = []
    """The tokens that a teacher cannot tell from <unk>."""


class ModelManifest(TextManifest, kw_only=True, tag="model"):
    kind: ModelKind
    version: int = VERSIONS["model"]
    """That of its files, which storing new settings does not change."""
    checkpoints: list[str] = []
    decoding: dict[str, Any] = {}
    tuned: dict[str, float | None] | None = None
    familiar_spans: list[tuple[str, str]] = []
    network: Graphs | None = None
    architecture: str | None = None
    """The name of a user's own network, which has no graphs."""
    teacher: Graphs | None = None
    drafter: bool = False
    checksums: dict[FileName, str] = {}

    @property
    def has_a_pretrained_decoder(self) -> bool:
        """Only `--adapt-copies` makes this table."""
        return self.network is not None and "ranks" in self.network.tables

    @property
    def teacher_only_ranks(self) -> bool:
        """One of version 3 or before cannot verify."""
        return self.teacher is not None and not self.teacher.has_cache

    @property
    def can_store_settings(self) -> bool:
        """Version 1 has no checksums, which every manifest that we write must have."""
        return self.version > 1

    @property
    def needs_upgrade(self) -> bool:
        lacks_graphs = self.network is None and self.architecture is None
        return lacks_graphs or self.version < VERSIONS["model"]


class FertilitiesManifest(Manifest, tag="fertilities"):
    splits: dict[str, list[str]]
    """The digests of each split's two sides."""
    given_links: str | None = None


class WorkManifest(Manifest, tag="work"):
    pass


AnyManifest = DataManifest | ModelManifest | FertilitiesManifest | WorkManifest
Wanted = TypeVar("Wanted", bound=Manifest)
DESCRIPTIONS = {
    "data": "a data folder",
    "model": "a model",
    "fertilities": "fertilities",
    "work": "a recipe's work",
    "text": "a corpus",
}


def kind_of(folder: Path) -> str | None:
    """Which of our formats a folder holds, even if it is damaged or plain fairseq made it."""
    try:
        return str(_parse(folder / MANIFEST)["format"])
    except NatlevError:
        pass
    if any(folder.glob("*.*-*.*.idx")):
        return "data"
    # A work folder of version 1 has no manifest.
    if (folder / "done/prepare").is_file() or (folder / "started/prepare").is_file():
        return "work"
    return None


def read_manifest(folder: Path, wanted: type[Wanted]) -> Wanted | None:
    """The folder's manifest in today's form, or None if it has none.

    Raises NatlevError if it is damaged, too new, or of another format.
    """
    path = folder / MANIFEST
    if not path.exists():
        return None
    stored = _parse(path)
    _check_version(stored["format"], stored.get("version"), path)
    has_checksum = "checksums" in stored or (stored["format"] == "model" and stored["version"] > 1)
    if has_checksum and stored.get(_OWN_CHECKSUM) != _checksum(stored):
        raise NatlevError(f"{path}: damaged or edited; {DAMAGE_ADVICE}")
    try:
        manifest = msgspec.convert(_migrate(stored), AnyManifest)
    except msgspec.ValidationError as error:
        raise NatlevError(f"{path}: damaged: {error}") from None
    if not isinstance(manifest, wanted):
        raise NatlevError(f"{folder}: holds {DESCRIPTIONS[stored['format']]}, which will not do")
    return manifest


def encode_manifest(manifest: Manifest) -> str:
    stored = msgspec.to_builtins(manifest)
    stored.setdefault("version", VERSIONS[stored["format"]])
    if isinstance(manifest, ModelManifest):
        stored[_OWN_CHECKSUM] = _checksum(stored)
    return json.dumps(stored, indent=2, sort_keys=True) + "\n"


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Fields that a version lacks get their defaults, so only changes of meaning stand here."""
    if stored["format"] != "model":
        return stored
    if (stored["version"], stored.get("kind")) == (1, "levenshtein"):
        return {"decoding": {"edit_subwords": True}} | stored
    # Release 0.3 gave its own number to any model that it tuned.
    if not stored.get("checksums"):
        return stored | {"version": 1}
    if stored["version"] == 3 and not (stored.get("network") or {}).get("rounded_tables"):
        return stored | {"version": 2}
    return stored


def _parse(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else {}
        if stored["format"] in VERSIONS and stored["format"] in DESCRIPTIONS:
            return dict(stored)
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        pass
    raise NatlevError(f"{path}: damaged, or not written by natlev")


def _checksum(stored: Mapping[str, Any]) -> str:
    content = {name: value for name, value in stored.items() if name != _OWN_CHECKSUM}
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def _check_version(kind: str, version: Any, path: str | Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise NatlevError(f"{path}: damaged: its {kind} format version is {version!r}")
    if version > VERSIONS[kind]:
        raise NatlevError(
            f"{path}: {kind} format version {version} is newer than this release reads "
            f"({VERSIONS[kind]}); upgrade fairseq_natlev"
        )


def checkpoint_stamp(symbols: Sequence[list[str]], languages: Sequence[str]) -> dict[str, Any]:
    """A checkpoint's manifest, which fairseq stores as its `task_state`."""
    digests = list(map(fingerprint, symbols))
    version = VERSIONS["checkpoint"]
    return {_CHECKPOINT_VERSION: version, DICTIONARIES: digests, LANGUAGES: list(languages)}


def is_our_checkpoint(state: Mapping[str, Any], path: str | Path) -> bool:
    """Whether a checkpoint has our stamp. Raises NatlevError if its version is too new."""
    stamp = state.get("task_state") or {}
    if _CHECKPOINT_VERSION in stamp:
        _check_version("checkpoint", stamp[_CHECKPOINT_VERSION], path)
    return _CHECKPOINT_VERSION in stamp


def check_direction(stamp: Mapping[str, Any], languages: Sequence[str], name: str) -> None:
    """Other names may mean the same languages, so only a language on the wrong side is refused."""
    theirs = stamp.get(LANGUAGES, languages)
    source, target = map(base_language, theirs)
    wanted_source, wanted_target = map(base_language, languages)
    if source != target and (wanted_source == target or wanted_target == source):
        pairs = f"{'-'.join(theirs)}, and not {'-'.join(languages)}"
        raise NatlevError(f"{name}: translates {pairs}")


def check_dictionaries(stamp: Mapping[str, Any], symbols: Sequence[list[str]], name: str) -> None:
    for theirs, ours in zip(stamp.get(DICTIONARIES, ()), symbols, strict=False):
        if theirs not in fingerprints(ours):
            raise NatlevError(f"{name}: was trained with another dictionary than this folder's")
