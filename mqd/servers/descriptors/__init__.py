"""Shares the process's file descriptors between its own work and its clients."""
