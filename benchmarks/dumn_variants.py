"""The variants in the DUMN paper's ablation that are not arguments of the model."""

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


class _OneMemoryNetwork(Network):
    def reads(self, rows):
        means, amounts = super().reads(rows)
        sizes = [ops.exp(x) for x in amounts.values()]
        merged = sum(x * size for x, size in zip(means.values(), sizes, strict=True)) / sum(sizes)
        return dict.fromkeys(means, merged), {"all": ops.log(sum(sizes))}


class OneMemory(DUMN):
    """The memory can't tell one kind of feedback from another."""

    def make_network(self, settings):
        return _OneMemoryNetwork(self.schema, settings)


class _MergedNetwork(_OneMemoryNetwork):
    """One summary, in which each kind counts by its number of events, and one set of counts."""

    def sizes(self, rows):
        return [ops.exp(x) - 1 for x in super().counts(rows)]

    def counts(self, rows):
        return [ops.log(1 + sum(self.sizes(rows)))]

    def interests(self, rows):
        weights = [x[:, :1] for x in self.sizes(rows)]
        total = sum(rows[kind] * weight for kind, weight in zip(self.kinds, weights, strict=True))
        return {"click": total / (sum(weights) + 1e-6)}


class MergedHistory(DUMN):
    """The model can't tell one kind of feedback from another."""

    def make_network(self, settings):
        network = _MergedNetwork(self.schema, settings)
        network.feedback = dict.fromkeys(network.kinds, network.feedback["click"])
        return network


class _MappingNetwork(Network):
    def counts(self, rows):
        return []

    def interests(self, rows):
        return {kind: x for kind, x in super().interests(rows).items() if kind != "dislike"}


class MappingAlone(DUMN):
    """No counts, and one space for all kinds. Dislikes count only through the mapping."""

    def make_network(self, settings):
        network = _MappingNetwork(self.schema, settings)
        network.feedback = dict.fromkeys(network.kinds, network.feedback["click"])
        return network
