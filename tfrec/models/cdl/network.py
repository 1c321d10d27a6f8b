"""CDL's equations for the text. Those of users and items are in `tfrec.models.factors`.

lambda_v |v - enc(x~)|^2 + lambda_n reconstruction(rec(x~), x) + contrast + lambda_w |W|^2
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from scipy import sparse

from tfrec.data.encoded import EncodedData
from tfrec.data.schema import Schema
from tfrec.layers import StackedDenoisingAutoencoder
from tfrec.models.cdl.forms import Form
from tfrec.models.factors import Factors
from tfrec.models.towers import Inputs, Spec, Tensors

TEMPERATURE = 0.11  # of the contrast between a document's two halves


@dataclass
class Network:
    """`weights` has the weight of each term of the loss."""

    schema: Schema
    autoencoder: StackedDenoisingAutoencoder
    factors: Factors
    weights: dict[str, float]
    form: Form
    pretrained_weights: list[np.ndarray] | None = None

    def texts(self, data: EncodedData) -> sparse.csr_array:
        """The items' inputs. In the paper's form, each one's strongest word has the value 1."""
        words = data.items.features
        if not self.form.pretrained:
            return words
        strongest = np.repeat(words.max(1).toarray(), np.diff(words.indptr))
        return sparse.csr_array((words.data / strongest, words.indices, words.indptr), words.shape)

    def read_texts(self, x: Inputs) -> Tensors:
        """The training graph: some items' texts through the autoencoder, beside their vectors."""
        words = x.add("words", Spec((None,), sparse=True))
        texts = self.autoencoder(words, x.add("word_ids", Spec(dtype="int32")))
        return texts | {"vector": self.factors.towers.item.joined_to(x)["similar"]}

    def loss_terms(self, targets: dict, outputs: dict) -> dict[str, tf.Tensor]:
        """Means over the batch's items, whose words stand in for the vocabulary."""
        words, logits = targets["words"], outputs["reconstruction"]
        words = tf.scatter_nd(words.indices, words.values, words.dense_shape)
        if "Vector" in self.schema.items.kinds:  # real values, not counts
            errors = tf.reduce_sum(tf.square(logits - words), 1)
        else:
            errors = (competing_words if self.autoencoder.unit_code else word_by_word)(
                words, logits
            )
        terms = {
            "coupling": coupling(outputs["code"], outputs["vector"], targets["coupled"]),
            "reconstruction": tf.reduce_mean(errors),
            "contrast": contrast(outputs["code"], outputs["masked_code"]),
            "weight_decay": self.autoencoder.squared_kernels(targets["word_ids"]),
        }
        return {name: weight * terms[name] for name, weight in self.weights.items() if weight}


def coupling(codes: tf.Tensor, vectors: tf.Tensor, coupled: tf.Tensor) -> tf.Tensor:
    """The squared distance from code to vector. No item has a vector before the first sweep."""
    solved = tf.cast(tf.reduce_any(vectors != 0, 1), tf.float32)
    return tf.reduce_mean(tf.reduce_sum(tf.square(vectors - codes), 1) * coupled * solved)


def contrast(codes: tf.Tensor, masked_codes: tf.Tensor) -> tf.Tensor:
    """How hard it is to pick each document's other half from those of the batch."""
    matches = tf.matmul(codes, masked_codes, transpose_b=True) / TEMPERATURE
    own = tf.reduce_sum(codes * masked_codes, 1) / TEMPERATURE
    return tf.reduce_mean(tf.reduce_logsumexp(matches, 1) - own)


def word_by_word(words: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    present = tf.math.divide_no_nan(words, tf.reduce_max(words, 1, keepdims=True))
    return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(present, logits), 1)


def competing_words(words: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    shares = tf.math.divide_no_nan(words, tf.reduce_sum(words, 1, keepdims=True))
    return tf.nn.softmax_cross_entropy_with_logits(shares, logits)
