"""The stored format of a result: its chunks and its manifest."""
