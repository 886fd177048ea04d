"""Real servers for tests, each on loopback with a directory of its own. They die with the test process.

Modules run in parallel, and the tests of one module run in order on one worker. Take ports from
`tests.servers.server.reserve_port()`, which no two workers share, and wait for conditions with `wait_until`. If a
module takes minutes, add it to `MODULE_ORDER` in `tests/conftest.py`.

The fixtures are in tests/conftest.py. `start(server)` runs a server for one test, and `start_shared` for a module.
`cluster` and `kubelet_cluster` are new for each module, and `slurmctld` for each test. When a test fails, pytest shows
the end of each server's log.

Every server process has `url`, `address`, `pid`, `directory`, `read_log()`, `start()`, `stop()` (returns the exit
code), `kill()` and `restart()`. A restart keeps the port and the stored state. `launch()` starts it without waiting.
"""
