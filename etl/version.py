"""The release, for manifests and messages."""

__version__ = "0.4.1"
