"""The JSON values that a saved design is made of. Reading them runs no code."""
