"""The release. It has a module of its own, so that what the package imports can import it too."""

__version__ = "0.3.0"
