"""Builds, reloads and stops the parts, and runs the work that no request asks for."""
