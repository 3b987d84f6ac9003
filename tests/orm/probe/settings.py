import os

from psycopg.conninfo import conninfo_to_dict


def database(dsn):
    options = conninfo_to_dict(dsn) | {"assume_role": os.environ.get("PROBE_ROLE")}
    return {"NAME": options.pop("dbname", "none"), "OPTIONS": options}


INSTALLED_APPS = ["pg_relay.django", "tests.orm.probe"]
TASKS = {"default": {"BACKEND": "pg_relay.django.Backend", "QUEUES": ["default", "emails"]}}
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None}
    | database(os.environ.get("PROBE_DSN", ""))
}
TIME_ZONE = "America/Chicago"
