"""The names of `import profviz as pv`. A line here makes a name public."""

from profviz.api.counts import Counts as Counts
from profviz.api.counts import load_callgrind as load_callgrind
from profviz.api.diff import Diff as Diff
from profviz.api.diff import diff as diff
from profviz.api.job import Job as Job
from profviz.api.job import load_ranks as load_ranks
from profviz.api.loading import example as example
from profviz.api.loading import load as load
from profviz.api.loading import merge as merge
from profviz.api.recording import Recording as Recording
from profviz.api.recording import record as record
from profviz.api.styling import style as style
from profviz.api.trace import Trace as Trace
from profviz.tables.errors import TraceError as TraceError
from profviz.tables.errors import TraceWarning as TraceWarning
