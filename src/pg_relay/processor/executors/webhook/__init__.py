"""Sending the requests of `webhook` channels. `addresses` and `secrets` do not import aiohttp."""
