"""The endpoint: a server that runs SQL on an engine, and delivers results inline or by links.

`service` assembles it. Each layer imports only from those below it:

    http/                the HTTP server
    api/                 the Statement API's routes and replies, also for callers in this process
    tenancy/             tenants, their configuration and their limits
    statements/          sessions, running statements and their results
    engines/             the databases that run SQL
    stores/              the folders and buckets that hold chunks
"""
