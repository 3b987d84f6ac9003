"""Running Python functions for the rows of `worker` channels.

`app` and `handler` are imported with the package, so they need the standard library alone.
"""
