"""This package handles mail that arrives already composed.

It works on bytes, so untouched parts stay exact.
"""
