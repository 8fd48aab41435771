"""The explorer's data source. web/types.js describes each query's parameters and answer."""

TABS = ["overview", "flame", "timeline", "links", "ops"]
