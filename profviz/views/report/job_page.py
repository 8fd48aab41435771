"""The report of a job."""

import os
import re
from collections.abc import Callable

from profviz.analysis.ranks.stragglers import stragglers_frame
from profviz.views.explorer.job import JobSource
from profviz.views.report.embedding import view_config, view_html
from profviz.views.report.pages import page
from profviz.views.report.redaction import redactor
from profviz.views.text.job_summary import job_headline

# `tensorboard_trace_handler` names a file by its host and process.
_HOST_IN_NAME = re.compile(r"([\w.-]+)_\d+\.\d+\.pt\.trace\.")
_CAUSES = 5
# The table of every rank's every call is by far the largest, and the page has it by collective.
_MAX_CALLS = 20_000


def job_page(source: JobSource, title: str, redact: bool) -> str:
    job = source.job
    clean = _redactor(source) if redact else None
    view = view_html(source, view_config(source), {}, clean)
    frames = {
        "ranks": job.ranks.assign(path=job.ranks["path"].map(os.path.basename)),
        "steps": job.steps.reset_index(),
        "stragglers": stragglers_frame(job, _CAUSES),
    }
    if len(job.calls) <= _MAX_CALLS:
        frames["collectives"] = job.collectives()
    return page(title, job_headline(job), source.still({})[0], view, clean, frames=frames)


def _redactor(source: JobSource) -> Callable[[str], str]:
    """Names are learned from every rank, also those of which the page has no timeline."""
    digests = source.job.digests
    texts = [one.path for one in digests] + [note.message for note in source.job.notes]
    metas = [{"host": _HOST_IN_NAME.findall(" ".join(texts))}, *(one.texts for one in digests)]
    texts += [
        text for one in digests for name in ("key", "source") for text in one.activities[name].cat.categories
    ]
    for tables in map(source.read, source.ranks):
        metas.append(tables.meta)
        texts += tables.texts("name") + tables.texts("source")
    return redactor(metas, texts)
