"""A fit as a baseline plus an effect for each variable and each interaction."""
