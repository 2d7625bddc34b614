"""Make a job from a candidate, and judge what was observed."""
