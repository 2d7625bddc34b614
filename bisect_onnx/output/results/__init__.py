"""What each command found, as frozen values, with their form in JSON."""
