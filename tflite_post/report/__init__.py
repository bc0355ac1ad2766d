"""What happened, as text and as JSON."""

from tflite_post.report.comparison import Comparison
from tflite_post.report.inspection import Inspection
from tflite_post.report.optimization import Report
from tflite_post.report.summary import Summary

__all__ = ["Comparison", "Inspection", "Report", "Summary"]
