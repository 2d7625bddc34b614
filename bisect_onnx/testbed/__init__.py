"""Ask the oracle about a model until there is a verdict. It knows no converter, and no kind of oracle or runner."""
