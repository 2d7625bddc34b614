"""The built-in strategies, one TOML file each."""
