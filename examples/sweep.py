"""Finds a good learning rate, by a sweep of four short LoRA jobs.

python examples/sweep.py FILE [MODEL]
"""

import os
import sys
import time
from pathlib import Path

import httpx

if len(sys.argv) not in (2, 3):
    sys.exit(__doc__)
key = os.environ.get("TILETUNE_API_KEY")
url = os.environ.get("TILETUNE_URL", "http://127.0.0.1:8000") + "/v1"
api = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=None)


def checked(response: httpx.Response) -> dict:
    return response.json() if response.is_success else sys.exit(response.json()["error"]["message"])


with Path(sys.argv[1]).open("rb") as content:
    file = checked(api.post("/files", files={"file": content}))
model = sys.argv[2] if len(sys.argv) == 3 else "gpt2"
job = {"model": model, "training_file": file["id"], "lora": {}, "hyperparameters": {"max_steps": 20}}
grid = {"hyperparameters.learning_rate": [3e-4, 1e-3, 3e-3, 1e-2]}

sweep = checked(api.post("/fine_tuning/sweeps", json={"job": job, "grid": grid}))
while sweep["status"] in ("queued", "running"):
    time.sleep(1)
    sweep = checked(api.get(f"/fine_tuning/sweeps/{sweep['id']}"))
for row in sweep["ranking"]:
    print(row["combination"], row["note"] or f"validation loss {row['valid_loss']}")
print(sweep["summary"])
