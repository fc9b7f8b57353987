"""The groups of run_all.py. Each runs in its own process, in the directory of its inputs."""
