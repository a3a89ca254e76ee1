"""The networks' settings, as the dataclasses that fairseq makes flags of."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass

from ..modules.config import (
    SIZES,
    FertilitySettings,
    LevenshteinSettings,
    NetworkSettings,
    require_range,
    setting,
)

__all__ = [
    "SIZES",
    "FertilityConfig",
    "LevenshteinConfig",
    "NetworkConfig",
    "require_range",
    "setting",
]


@dataclass
class NetworkConfig(NetworkSettings, FairseqDataclass):
    pass


@dataclass
class LevenshteinConfig(LevenshteinSettings, NetworkConfig):
    pass


@dataclass
class FertilityConfig(FertilitySettings, NetworkConfig):
    pass
