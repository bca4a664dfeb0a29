"""The calculation inside a term: its operators and functions, and what they learn from the rows."""
