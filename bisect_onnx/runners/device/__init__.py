"""Run jobs on a device, over ssh."""
