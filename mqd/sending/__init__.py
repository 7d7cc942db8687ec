"""Decides what leaves next, and records what became of it."""
