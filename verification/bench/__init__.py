"""`make bench`: pg_relay and its peers, on one server in one run."""
