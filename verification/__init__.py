"""Evidence that pg_relay keeps its promises. Nothing here imports the in-server code."""
