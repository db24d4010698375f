"""The HTTP layer: the server, and the application that brings its requests to the API."""
