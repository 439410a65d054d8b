"""YAML values and what kubectl makes of them. tests/cluster holds kubectl itself to this table."""

READINGS = {
    **dict.fromkeys(["y", "Y", "yes", "On", "TRUE"], True),
    **dict.fromkeys(["n", "NO", "off"], False),
    **{text: text for text in ["yEs", "1:30", "2024-01-02", "=", "1e", "_1", "4Gi", "1e999", "0x"]},
    "1e-3": 0.001,
    "1E3": 1000,
    "2.0": 2,
    "+.5": 0.5,
    "1_000": 1000,
    "010": 8,
    "09": 9,
    "0o17": 15,
    "0x1F": 31,
    "-0b11": -3,
    "'y'": "y",
    "!!str 5": "5",
    "[~, Null]": [None, None],
    "{1: a, y: b}": {"1": "a", "true": "b"},
    "{at: oss://b/k, to: multi:softprob}": {"at": "oss://b/k", "to": "multi:softprob"},
    "[&a {k: 1, j: 1}, {<<: *a, k: 2}]": [{"k": 1, "j": 1}, {"k": 2, "j": 1}],
}
