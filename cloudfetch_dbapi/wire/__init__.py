"""The Statement API's parameters and column types, in both directions."""
