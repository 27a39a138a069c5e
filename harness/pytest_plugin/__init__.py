"""pytest integration: the plugin, snapshots, and fuzzing on pytest-xdist workers."""
