"""This package runs users' job queues, on the same journal and scheduler as mail.

A queue is called a *tube*, as in beanstalkd. Start at `operations.py`, which has what the servers call.
"""
