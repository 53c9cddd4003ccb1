"""Reports: single HTML pages that run no script and load nothing."""

from voicefit.report.run import render_run
from voicefit.report.summary import RunSummary, SetResult, SetSummary

__all__ = ["RunSummary", "SetResult", "SetSummary", "render_run"]
