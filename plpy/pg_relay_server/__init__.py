"""The Python that runs inside PostgreSQL. Standard library only."""
