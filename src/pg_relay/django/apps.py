from django.apps import AppConfig


class PgRelayConfig(AppConfig):
    name = "pg_relay.django"
    label = "pg_relay"
