"""The differential test: seeded cases, answered by the reference and compared in bulk inside a server."""
