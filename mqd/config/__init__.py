"""This package defines the settings and their defaults, and reads them from the config file."""
