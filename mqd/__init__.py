"""mqd is a self-contained mail queue daemon. docs/architecture.md describes its packages."""

__version__ = "0.1.0"
