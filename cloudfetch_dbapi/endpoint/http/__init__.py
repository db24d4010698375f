"""The HTTP layer: the server, its routes, and the JSON replies of the Statement API."""
