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


class OneMemory(DUMN):
    """All kinds of feedback read and write the same memory."""

    def make_network(self, settings):
        network = super().make_network(settings)
        network.memories = dict.fromkeys(network.kinds, network.memories[network.kinds[0]])
        return network


class _MergedNetwork(Network):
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
