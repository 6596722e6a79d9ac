"""The running process: settings, start and stop, logs, metrics and background jobs."""
