from tfrec.models.cdl.model import CDL

__all__ = ["CDL"]
