"""The `profviz` command. `main`, `arguments` and `terminal` import nothing slow, so `--help` is quick."""
