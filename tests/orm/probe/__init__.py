"""A Django project, for the tests and for the workers that they start."""
