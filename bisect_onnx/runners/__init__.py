"""Run a job and return an observation."""
