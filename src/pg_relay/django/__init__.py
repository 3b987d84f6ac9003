"""A backend for django.tasks, and the App behind it. See docs/django.md."""

from pg_relay.django.application import app
from pg_relay.django.backend import Backend

__all__ = ["Backend", "app"]
