"""The `clipshift` command. A command imports torch only once it runs, so `--help` is quick."""
