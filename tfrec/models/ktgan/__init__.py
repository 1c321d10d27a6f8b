from tfrec.models.ktgan.model import KTGAN

__all__ = ["KTGAN"]
