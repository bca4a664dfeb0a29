"""From the text of a formula to its terms, and the functions that a term may call."""
