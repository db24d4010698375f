import sys

from setuptools import Extension, setup

ROWS = "cloudfetch_dbapi/convert/rows"

# Optional: with no compiler the install goes on, and rows are built in Python.
native = Extension(
    "cloudfetch_dbapi.convert.rows._native",
    sources=[f"{ROWS}/native.c", f"{ROWS}/scan.c", f"{ROWS}/values.c"],
    depends=[f"{ROWS}/native.h"],
    extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-fvisibility=hidden"],
    optional=True,
)

setup(ext_modules=[native])
