"""From variables to the columns of a matrix: codings, their order, and filling them in."""
