"""Methods on the standard splits of tables: planned, run, recorded and summarised."""
