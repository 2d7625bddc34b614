"""The loop: the best model so far, the store of observations, and the schedule of passes."""
