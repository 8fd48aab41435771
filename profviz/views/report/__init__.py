"""One-file HTML reports: the explorer with its data embedded, and no kernel behind it."""

from profviz.views.report.embedding import EMBED_VARIABLE
from profviz.views.report.fragments import CONTENT_POLICY, figure_html, page_scripts

__all__ = ["CONTENT_POLICY", "EMBED_VARIABLE", "figure_html", "page_scripts"]
