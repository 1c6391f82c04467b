"""How work runs: settings, threads, memory, progress and optional packages."""
