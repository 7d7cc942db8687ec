"""Answers questions about the queue: search, previews, stats and history."""
