"""Running Python functions for the rows of `worker` channels.

`app`, and what it imports, come with the package, so they need the standard library alone.
"""
