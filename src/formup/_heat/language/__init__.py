"""HOT as a language: versions, functions, parameters and properties."""
