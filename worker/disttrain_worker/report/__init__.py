"""`disttrain report` and `disttrain compare`: manifests as pages that need no network or script.

`published` reads what a manifest says. For a report, `facts`, `tables`, `figures`, `search`,
`effects` and `drift` make cards of it, which `page` lays out. For several outputs, `comparison`
asks `same_rows` and `differences`, and `terminal` or `comparison_page` shows the result.
No job imports this package.
"""
