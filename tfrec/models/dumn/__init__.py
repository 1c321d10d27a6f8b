from tfrec.models.dumn.model import DUMN

__all__ = ["DUMN"]
