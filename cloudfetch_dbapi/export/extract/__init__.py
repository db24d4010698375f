"""Extracts: tables and queries copied to a folder of files. See docs/extract.md.

`run` starts one job for each `NamedQuery`, `refresh` decides which of its files to write or remove,
`folder` does that, and `state` records it so that an interrupted run can resume.
"""
