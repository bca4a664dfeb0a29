"""From a table or array of any library to columns of numbers or codes."""
