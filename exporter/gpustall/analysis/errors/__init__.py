"""Classifies the text of a failed process: its log or its termination message."""

from gpustall.analysis.errors.classification import classify_cooperatively, classify_text, has_reported_success
from gpustall.analysis.errors.first_failure import FirstFailure, find_first_failure
from gpustall.analysis.errors.saved import format_saved_error

__all__ = [
    "FirstFailure",
    "classify_cooperatively",
    "classify_text",
    "find_first_failure",
    "format_saved_error",
    "has_reported_success",
]
