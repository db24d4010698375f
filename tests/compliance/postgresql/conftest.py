import pytest

pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

import provision  # noqa: E402, F401
from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403
