"""This package answers questions about the queue: search, previews, stats, history and alerts.

It reads the state that other packages own, and never affects what is sent. Its answers are the types in
`mqd/model/replies/`.
"""
