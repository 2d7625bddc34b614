"""Reduce a failing model in memory: baseline, shrink, confirm, explain."""
