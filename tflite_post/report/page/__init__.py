"""Reports as self-contained HTML files. Imported only when one is asked for."""

from tflite_post.report.page.inspection import inspection_page
from tflite_post.report.page.optimization import optimization_page

__all__ = ["inspection_page", "optimization_page"]
