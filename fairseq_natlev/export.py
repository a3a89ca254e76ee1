"""The released home of `shipping.export`."""

from .shipping.export import export

__all__ = ["export"]
