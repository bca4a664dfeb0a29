"""A fit's predictions as SQL."""
