"""Tables, matrices and per-row arguments as users give them, read and checked."""
