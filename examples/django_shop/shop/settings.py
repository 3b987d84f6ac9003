import os

INSTALLED_APPS = ["pg_relay.django", "shop"]
TASKS = {"default": {"BACKEND": "pg_relay.django.Backend"}}

DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ.get("PGDATABASE", "shop")}
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEBUG = True
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
ROOT_URLCONF = "shop.urls"
SECRET_KEY = "only an example"
