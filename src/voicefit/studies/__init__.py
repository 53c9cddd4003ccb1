"""A grid of runs, and its report. Only the child processes load torch."""

from voicefit.studies.running import Study, preview_study, report_study, study

__all__ = ["Study", "preview_study", "report_study", "study"]
