"""Trains under a strategy and prints results. Run with `mirrored`, `worker` or `cluster`."""

import fcntl
import hashlib
import json
import os
import socket
import struct
import subprocess
import sys


def train(strategy, names, checkpoint=None, die_in=None):
    import keras

    import tfrec
    from tests.support import CASES, build, splits
    from tfrec.training.feed import Feed

    results, batch, built = {}, Feed.batch, set()

    def noting(self, number, shard=0, n_shards=1):
        if n_shards > 1:
            built.add((shard, n_shards))
        return batch(self, number, shard, n_shards)

    Feed.batch = noting
    for name in names:
        training, test = splits(name)
        with strategy.scope():
            model = build(name, training)
        die = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda n, _: n == die_in and os._exit(9)
        )
        folder = checkpoint and f"{checkpoint}/{name}"
        history = model.fit(
            epochs=CASES[name].epochs,
            checkpoint=folder,
            validation_data=test,
            validation_freq=CASES[name].epochs,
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
            "metric": tfrec.evaluate(model, test, "auc" if name == "DUMN" else "rmse").popitem()[1],
            "first_epoch": history.epoch[0],
            "shards": sorted(built),
        }
    for name in ("CDL", "KTGAN"):
        try:
            with strategy.scope():
                build(name, splits(name)[0])
        except NotImplementedError as error:
            results[name] = str(error)
    print(json.dumps(results))


def mirrored():
    import tensorflow as tf

    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )
    train(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), ["AFM", "DUMN"])


def worker(checkpoint, die_in):
    import tensorflow as tf

    train(tf.distribute.MultiWorkerMirroredStrategy(), ["DUMN", "AFM"], checkpoint, int(die_in))


def cluster(checkpoint):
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
                [sys.executable, __file__, "worker", checkpoint, str(die_in)],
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
            printed = [process.communicate(timeout=240)[0] for process in workers]
        finally:
            for process in workers:
                process.kill()
    print(json.dumps([json.loads(text) for text in printed]))


if __name__ == "__main__":
    {"mirrored": mirrored, "worker": worker, "cluster": cluster}[sys.argv[1]](*sys.argv[2:])
