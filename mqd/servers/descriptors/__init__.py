"""This package shares the process's file descriptors between mqd's own work and its clients."""
