"""The networks' settings, as the dataclasses that fairseq makes flags of."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass

from ..modules.config import (
    FertilitySettings,
    LevenshteinSettings,
    NetworkSettings,
    setting,
)

__all__ = ["FertilityConfig", "LevenshteinConfig", "NetworkConfig", "setting"]


@dataclass
class NetworkConfig(NetworkSettings, FairseqDataclass):
    pass


@dataclass
class LevenshteinConfig(LevenshteinSettings, NetworkConfig):
    pass


@dataclass
class FertilityConfig(FertilitySettings, NetworkConfig):
    pass
