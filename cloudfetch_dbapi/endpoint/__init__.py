"""The endpoint: a server that runs SQL on an engine, and delivers results inline or by links.

Each layer imports only from those below it:

    running              the life of `cloudfetch serve`: start, reload, drain and stop
    supervised, service  an endpoint whose tenants are in child processes, or in this one
    http/                the HTTP server
    supervision/         child processes, their limits and their restarts
    api/                 the Statement API's routes and replies, also for callers in this process
    tenancy/             tenants, their configuration and their limits
    statements/          sessions, running statements and their results
    engines/             the databases that run SQL
    stores/              the folders and buckets that hold chunks
"""
