"""An adapted model for another runtime, checked in that runtime."""

from voicefit.exporting.verification import Verification
from voicefit.exporting.workflow import Export, export

__all__ = ["Export", "Verification", "export"]
