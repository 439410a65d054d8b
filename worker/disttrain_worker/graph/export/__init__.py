"""A partition in the layouts of other libraries."""
