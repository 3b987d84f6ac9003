"""Sending the email of `notify` channels."""
