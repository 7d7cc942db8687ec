"""The replies of the HTTP API, as types. The OpenAPI document is generated from them.

Field names are public, so they must not change. A field that is `None` is sent as null, and one that is
`UNSET` is left out. Moments are RFC 3339 strings in UTC. docs/api.md says what each field means.
"""
