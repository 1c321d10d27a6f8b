"""Keras layers, each usable in a model of your own."""

from tfrec.layers.bag_sum import BagSum
from tfrec.layers.dot_interaction import DotInteraction
from tfrec.layers.fading_sums import FadingSums
from tfrec.layers.feature_embedding import FeatureEmbedding
from tfrec.layers.gated_attention_unit import GatedAttentionUnit
from tfrec.layers.history_pooling import HistoryPooling
from tfrec.layers.interaction_attention import InteractionAttention
from tfrec.layers.lookup import Lookup
from tfrec.layers.mlp_interaction import MLPInteraction
from tfrec.layers.orthogonal_mapping import OrthogonalMapping
from tfrec.layers.preference_gate import PreferenceGate
from tfrec.layers.repeat import Repeat
from tfrec.layers.repeat_logits import RepeatLogits
from tfrec.layers.stacked_denoising_autoencoder import StackedDenoisingAutoencoder
from tfrec.layers.taste_fade import TasteFade
from tfrec.layers.taste_scale import TasteScale
from tfrec.layers.time_scale_gate import TimeScaleGate
from tfrec.layers.trend import Trend
from tfrec.layers.user_memory import UserMemory
from tfrec.layers.user_memory_network import UserMemoryNetwork
from tfrec.layers.variational_embedding import VariationalEmbedding

__all__ = [
    "BagSum",
    "DotInteraction",
    "FadingSums",
    "FeatureEmbedding",
    "GatedAttentionUnit",
    "HistoryPooling",
    "InteractionAttention",
    "Lookup",
    "MLPInteraction",
    "OrthogonalMapping",
    "PreferenceGate",
    "Repeat",
    "RepeatLogits",
    "StackedDenoisingAutoencoder",
    "TasteFade",
    "TasteScale",
    "TimeScaleGate",
    "Trend",
    "UserMemory",
    "UserMemoryNetwork",
    "VariationalEmbedding",
]
