"""This package handles what follows sending: bounces, complaints, suppression and webhooks.

Only a report that is proven can suppress an address or pause a list. `matching.py` says what counts as proof.
"""
