"""Replace a model's blockers by nodes that give the same results and that the converter accepts."""
