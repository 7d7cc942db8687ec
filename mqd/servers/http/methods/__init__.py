"""The handlers of the API's methods, with one module for each subject.

Each class is given the parts that it calls, and lists its `Route`s in `methods`. A handler gets a key whose
scope has been checked. It returns a status and a typed reply, or raises a `Refusal`.
"""
