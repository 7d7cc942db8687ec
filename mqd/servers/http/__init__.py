"""This package is the HTTP server. It only translates requests into calls, and results into replies.

`server.py` checks the key and finds the route, `api.py` lists the routes, and `methods/` has their handlers.
"""
