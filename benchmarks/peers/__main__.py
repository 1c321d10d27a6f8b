import importlib
import json
import os
import sys

name, folder, settings = sys.argv[1:]
module, function = name.split(".")
os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
if function in ("ials", "top_k", "implicit", "shop_peers"):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as implicit asks
run = getattr(importlib.import_module(f"benchmarks.peers.{module}"), function)
print("\n" + json.dumps(run(folder, **json.loads(settings)), default=float))
