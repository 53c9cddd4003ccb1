"""The one workflow (check, train, save, reload, evaluate, verdict), and the jobs that are parts of it."""
