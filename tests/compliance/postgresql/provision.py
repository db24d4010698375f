"""How the suite prepares a database: as SQLAlchemy does for its own PostgreSQL dialects."""

from sqlalchemy.dialects.postgresql import provision as _  # noqa: F401
from sqlalchemy.testing import provision

# The hooks are found by the URL's scheme.
for hook in vars(provision).values():
    if isinstance(hook, provision.register) and "postgresql" in hook.fns:
        hook.fns["cloudfetch_postgresql"] = hook.fns["postgresql"]
