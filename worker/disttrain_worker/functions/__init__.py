"""Users' own training functions, and the `job` that they are handed."""
