"""Settings: their types, their defaults, and reading them from the config file."""
