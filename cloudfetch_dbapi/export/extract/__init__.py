"""Extracts: tables and queries copied to a folder of files. See docs/extract.md.

`run` starts one job for each `NamedQuery`, `refresh` decides which of its files to write or remove,
`output` does that, and `state` records it so that an interrupted run can resume. The files are in a
`Folder`, which is on a disk or in a bucket.
"""
