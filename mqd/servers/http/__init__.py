"""The HTTP front door: translates requests into queue verbs and nothing more."""
