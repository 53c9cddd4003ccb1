"""Every fault in some corpora at once, by file and row."""

from voicefit.corpus.checks.result import BaseRules, Bin, CheckedCorpus, CheckResult, Role, Suspect
from voicefit.corpus.checks.run import check_corpora

__all__ = ["BaseRules", "Bin", "CheckResult", "CheckedCorpus", "Role", "Suspect", "check_corpora"]
