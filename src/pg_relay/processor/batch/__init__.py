"""Running events and workflows' steps many to a transaction, with no lease."""
