"""`plot_terms`: the figure, and the kinds of panel in it."""
