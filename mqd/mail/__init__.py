"""This package reads and writes addresses, MIME, templates, signatures and reports.

It never uses the network.
"""
