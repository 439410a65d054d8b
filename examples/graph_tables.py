"""Writes the tables that the graph examples read: users, the items they bought, and their taste."""

from pathlib import Path

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
users, items, purchases = 2000, 300, 12000
taste, kind = random.integers(3, size=users), np.arange(items) % 3
buyer = random.integers(users, size=purchases)
wanted = np.where(random.random(purchases) < 0.8, taste[buyer], random.integers(3, size=purchases))
vectors = np.eye(3)[kind] + random.normal(0, 0.3, (items, 3))

tables = {
    "users": {
        "name": [f"user-{number}" for number in range(users)],
        "age": random.integers(18, 80, users),
        "taste": np.array(["books", "games", "tools"])[taste],
        "split": random.choice(["train", "validation", "test"], users, p=[0.6, 0.2, 0.2]),
    },
    "items": {
        "id": 7 * np.arange(items),
        "vector": [":".join(f"{value:.3f}" for value in vector) for vector in vectors],
    },
    "purchases": {
        "user": [f"user-{number}" for number in buyer],
        "item": 7 * (3 * random.integers(items // 3, size=purchases) + wanted),
    },
}
Path("out/shop").mkdir(parents=True, exist_ok=True)
for name, columns in tables.items():
    pd.DataFrame(columns).to_csv(f"out/shop/{name}.csv", index=False)
