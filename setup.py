import sys

from setuptools import Extension, setup


def native(folder, sources, header):
    """Describe an optional extension. With no compiler, the install goes on without it."""
    return Extension(
        f"{folder.replace('/', '.')}._native",
        sources=[f"{folder}/{name}" for name in sources],
        depends=[f"{folder}/{header}"],
        extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-fvisibility=hidden"],
        optional=True,
    )


ROWS = "cloudfetch_dbapi/convert/rows"
DECODING = "cloudfetch_dbapi/endpoint/engines/postgresql/decoding"

setup(
    ext_modules=[
        native(ROWS, ["native.c", "scan.c", "values.c"], "native.h"),
        native(DECODING, ["native.c", "decoder.c"], "decoder.h"),
    ]
)
