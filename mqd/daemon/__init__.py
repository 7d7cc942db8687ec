"""This package builds, reloads and stops the daemon's parts, and runs its periodic upkeep."""
