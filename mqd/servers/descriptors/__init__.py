"""This package shares the process's file descriptors, and the memory for connections, among the clients."""
