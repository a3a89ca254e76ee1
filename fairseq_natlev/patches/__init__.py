"""Repairs to fairseq, and checks on what its commands read."""

from .. import register

register()
