"""Trains under a strategy and prints results. Run with `mirrored`, `worker` or `cluster`."""

import fcntl
import hashlib
import json
import os
import socket
import struct
import subprocess
import sys
import threading

METRICS = {"AFM": "rmse", "DUMN": "auc"}

EPOCHS = {"AFM": 50, "DUMN": 4, "CDL": 2, "KTGAN": 10, "NextItem": 3}


def measure(name, model, test):
    import tfrec

    return tfrec.evaluate(model, test, METRICS.get(name, "ndcg@10")).popitem()[1]


def note_users(read):
    """Adds the users whom this process builds a batch for to a set."""
    from tfrec.models.dumn.batches import Impressions
    from tfrec.models.next_item.batches import Sequences
    from tfrec.training.blocks import Blocks

    def noting(owner, name, users_of):
        def noted(*arguments):
            if threading.current_thread() is not threading.main_thread():  # as the feed's is
                read.update(users_of(*arguments).tolist())
            return plain(*arguments)

        plain = getattr(owner, name)
        setattr(owner, name, noted)

    noting(Blocks, "block", lambda self, runs, _: self._users[runs])
    noting(Sequences, "__call__", lambda self, rows, _: self.user[rows[rows >= 0]])
    noting(Impressions, "__call__", lambda self, runs, _: self.rows.user[self.starts[runs]])


def train(strategy, names, checkpoint=None, die_in=None):
    import keras

    from tests.support import build, splits

    results, read = {}, set()
    note_users(read)
    for name in names:
        training, test = splits(name)
        with strategy.scope():
            model = build(name, training)
        read.clear()
        die = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda n, _: n == die_in and os._exit(9)
        )
        folder = checkpoint and f"{checkpoint}/{name}"
        history = model.fit(
            epochs=EPOCHS[name],
            checkpoint=folder,
            validation_data=test,
            validation_freq=EPOCHS[name],
            callbacks=[die],
            verbose=0,
        )
        copies = zip(
            *(strategy.experimental_local_results(weight.value) for weight in model.weights),
            strict=True,
        )
        results[name] = {
            "weights": [
                hashlib.md5(b"".join(x.numpy().tobytes() for x in copy)).hexdigest()
                for copy in copies
            ],
            "metric": measure(name, model, test),
            "first_epoch": history.epoch[0],
            "users": sorted(read),
            "timed": bool(model.time_terms and model.time_terms.clock()),
        }
    print(json.dumps(results))


def mirrored():
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    train(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), ["AFM", "DUMN"])


def worker(checkpoint, die_in, *names):
    import tensorflow as tf

    train(tf.distribute.MultiWorkerMirroredStrategy(), names, checkpoint, int(die_in))


def cluster(checkpoint, *names):
    """Workers listen on every interface, so this runs in a namespace that has only loopback."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(
            handle, 0x8914, struct.pack("16sH22x", b"lo", 0x41)
        )  # SIOCSIFFLAGS: up and running
    for port, die_in in ((7000, 2), (7100, -1)):
        addresses = [f"127.0.0.1:{port + n}" for n in range(2)]
        workers = [
            subprocess.Popen(
                [sys.executable, __file__, "worker", checkpoint, str(die_in), *names],
                env=os.environ
                | {
                    "TF_CONFIG": json.dumps(
                        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": n}}
                    )
                },
                stdout=subprocess.PIPE,
                text=True,
            )
            for n in range(2)
        ]
        try:
            printed = [process.communicate(timeout=500)[0] for process in workers]
        finally:
            for process in workers:
                process.kill()
    print(json.dumps([json.loads(text) for text in printed]))


if __name__ == "__main__":
    {"mirrored": mirrored, "worker": worker, "cluster": cluster}[sys.argv[1]](*sys.argv[2:])
