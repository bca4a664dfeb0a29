"""One whole fit: the path, its cross-validation and the choice of lambda. No tables, and no warnings."""
