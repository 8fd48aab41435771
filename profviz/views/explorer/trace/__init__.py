"""The tables of one trace. Each `*_tab` module declares a tab, and the tables that only it needs."""
