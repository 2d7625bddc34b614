"""What the engine asks of an oracle, the three kinds of oracle, and how converters are installed."""
