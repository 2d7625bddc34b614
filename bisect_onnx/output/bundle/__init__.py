"""What is shared with strangers: the files of `repro.zip`, made without the original's names and values."""
