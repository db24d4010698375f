import os
import sys

from setuptools import Extension, setup


def native(folder, sources, header):
    """Describe an extension. With no compiler, an install by default goes on without it."""
    return Extension(
        f"{folder.replace('/', '.')}._native",
        sources=[f"{folder}/{name}" for name in sources],
        depends=[f"{folder}/{header}"],
        extra_compile_args=[] if sys.platform == "win32" else ["-O3", "-fvisibility=hidden"],
        optional=not os.environ.get("CLOUDFETCH_REQUIRE_EXTENSIONS"),
    )


ROWS = "cloudfetch_dbapi/convert/rows"
DECODING = "cloudfetch_dbapi/endpoint/engines/postgresql/decoding"

setup(
    ext_modules=[
        native(ROWS, ["native.c", "scan.c", "values.c"], "native.h"),
        native(DECODING, ["native.c", "decoder.c"], "decoder.h"),
    ]
)
