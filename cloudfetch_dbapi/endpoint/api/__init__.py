"""The Statement API, apart from how a call arrives: its routes and its replies."""
