"""What the papers lack, each in a file. With its flags off, an extension changes nothing."""

from ...modules.config import FertilitySettings, LevenshteinSettings, NetworkSettings
from ...modules.network import Network, ScoringNetwork
from ..fertility import FertilityNAT
from .glancing import Glancing
from .imitation import ImitatingEncoder
from .one_pass import OnePassEdits
from .pretrained import PretrainedDecoder
from .rollins import EditingRollIns


class FertilityNetwork(ImitatingEncoder, Glancing, PretrainedDecoder, FertilityNAT):
    cfg: FertilitySettings


class LevenshteinNetwork(OnePassEdits, Glancing, PretrainedDecoder, EditingRollIns):
    cfg: LevenshteinSettings


NETWORKS: dict[str, tuple[type[Network], type[NetworkSettings]]] = {
    "fertility": (FertilityNetwork, FertilitySettings),
    "levenshtein": (LevenshteinNetwork, LevenshteinSettings),
    "teacher": (ScoringNetwork, NetworkSettings),
}
