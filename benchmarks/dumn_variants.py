"""The variants in the DUMN paper's ablation that are not arguments of the model."""

from itertools import count

import keras
from keras import ops

from tfrec.models import DUMN
from tfrec.models.dumn.network import Network


class Concatenation(keras.layers.Layer):
    def call(self, short_term, long_term):
        return ops.concatenate([short_term, long_term], 1)


class Cross(keras.layers.Layer):
    def call(self, short_term, long_term):
        return ops.concatenate(
            [short_term + long_term, short_term - long_term, short_term * long_term], 1
        )


class FeedForward(keras.layers.Layer):
    def build(self, short_term_shape, long_term_shape):
        width = short_term_shape[1] + long_term_shape[1]
        self.kernel = self.add_weight((width, width), keras.initializers.GlorotUniform(0))

    def call(self, short_term, long_term):
        return ops.relu(ops.concatenate([short_term, long_term], 1) @ self.kernel)


class Attention(keras.layers.Layer):
    def build(self, short_term_shape, long_term_shape):
        self.query = self.add_weight((short_term_shape[1], 1), "zeros")

    def call(self, short_term, long_term):
        share = ops.sigmoid((short_term - long_term) @ self.query)
        return share * short_term + (1 - share) * long_term


class OneMemory(DUMN):
    """All kinds of feedback read and write the same memory."""

    def make_network(self, kinds):
        network = super().make_network(kinds)
        network.memories = dict.fromkeys(kinds, network.memories[kinds[0]])
        return network


class _MergedNetwork(Network):
    def head(self, pooled, counts, rows, examples=None):
        """One summary, in which each kind counts by its number of events, and one set of counts."""
        sizes = {kind: ops.exp(x) - 1 for kind, x in counts.items()}
        total = sum(sizes.values())
        merged = sum(pooled[kind] * sizes[kind][:, :1] for kind in pooled) / (total[:, :1] + 1e-6)
        return super().head({"click": merged}, {"click": ops.log(1 + total)}, rows, examples)


class MergedHistory(DUMN):
    """The model can't tell one kind of feedback from another."""

    def make_network(self, kinds):
        network = _MergedNetwork(self.schema, kinds, self.arguments, count(1000 * self.seed, 10))
        network.summaries = dict.fromkeys(kinds, network.summaries["click"])
        network.memories, network.fusions = (
            {"click": x["click"]} for x in (network.memories, network.fusions)
        )
        return network
