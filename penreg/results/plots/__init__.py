"""The figures of a fit. These modules load matplotlib, so they are imported on first use."""
