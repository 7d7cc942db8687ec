"""The files around the journal: its locked folder, and backups."""
