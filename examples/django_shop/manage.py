"""A shop whose orders are fulfilled by tasks. libpq's variables, such as PGDATABASE, name its database.

python manage.py test              needs CREATEDB, but no pg_relay in the database and no superuser
pg_relay install                   as a superuser, in the shop's database; keep pg_relay run going there too
python manage.py migrate           needs CREATE on schema public
python manage.py runserver         then: curl -d email=ann@example.com -d product=tea localhost:8000/orders
python manage.py pg_relay_work     as a member of pgrelay_user and pgrelay_worker
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
