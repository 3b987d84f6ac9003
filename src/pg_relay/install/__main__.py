"""What `make install` and `make uninstall` run.

DSN, PARTS and FORCE arrive in the environment, so no shell ever reads them.
"""

import os
import sys

from pg_relay.install import DEFAULT_PARTS, PARTS, InstallError, install, uninstall
from pg_relay.install.psql import psql_client


def main(action: str) -> None:
    client = psql_client(os.environ.get("DSN", ""))
    parts = os.environ.get("PARTS")
    force = os.environ.get("FORCE", "").strip().lower() in ("1", "on", "true", "y", "yes")
    try:
        if action == "uninstall":
            print(uninstall(client, parts or PARTS, force=force))
        else:
            print(install(client, parts or DEFAULT_PARTS))
    except InstallError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
