"""Asks a running server for recommendations over gRPC: `python export/client.py [host:port]`."""

import sys

from tfrec.export import Client

with Client(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:8500", "recommender") as model:
    print(model.recommend([1, 2], k=3))
    print(model.recommend(1_000_000, k=3, history=[5, 8]))
