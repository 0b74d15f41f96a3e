"""The schema of the settings and their parsing. Methods and backbones build on the names that are exported here."""

from vda_dist.config.schema import Config, Count, NonNegative, Portion, Positive, Sampling, Section, Share

__all__ = ["Config", "Count", "NonNegative", "Portion", "Positive", "Sampling", "Section", "Share"]
