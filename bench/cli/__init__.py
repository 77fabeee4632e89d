"""The `isrbench` command. Modules import their work lazily, so that `--help` is quick."""
