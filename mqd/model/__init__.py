"""The records, states and errors that every package shares. This package does no I/O."""
