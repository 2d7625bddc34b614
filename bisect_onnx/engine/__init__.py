"""Baseline, shrink, confirm and explain. Each asks one testbed, under one policy."""
