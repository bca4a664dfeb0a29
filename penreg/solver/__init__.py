"""The one path loop, and what it needs. From here down there is no pandas."""
