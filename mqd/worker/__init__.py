"""This package is `mqd worker`, which leases mail from a daemon over HTTP and sends it from another server.

A worker stores no mail. If it dies, its leases run out and the daemon has that mail sent again.
"""
