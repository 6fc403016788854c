"""Runs CPython's own tests of processes, sockets, signals and polling, and prints each one's outcome."""

import importlib
import os
import sys
import unittest

from test import support

MODULES = ["subprocess", "socket", "signal", "select", "poll", "epoll", "selectors"]
# These mostly sleep, race against the clock even when nothing watches them, or ask a name server.
LEFT_OUT = [
    "StressTest", "ItimerTest", "SiginterruptTest", "test_poll2", "test_select.SelectTestCase.test_select",
    "Interrupted", "interrupted", "imeout", "testHostnameRes", "test_host_resolution", "test_idna", "getfqdn",
    "getnameinfo", "testGetaddrinfo", "test_getaddrinfo", "test_sethostname", "VSOCK", "CAN", "RDS", "TIPC", "SCTP",
    "Bluetooth", "Qipcrtr", "J1939", "ISOTP", "CryptoAPI", "UDPLITE",
]


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


support.use_resources = []
support.verbose = 0
# The tests print too.
outcomes = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for name in MODULES:
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.test_{name}"))
    tests = [test for test in flatten(suite) if not any(part in test.id() for part in LEFT_OUT)]
    result = unittest.TestResult()
    unittest.TestSuite(tests).run(result)
    failed = {getattr(test, "test_case", test).id(): why for test, why in result.failures + result.errors}
    skipped = {test.id() for test, _ in result.skipped}
    for test in tests:
        outcome = "failed" if test.id() in failed else "skipped" if test.id() in skipped else "passed"
        print(test.id(), outcome, file=outcomes, flush=True)
    print(*failed.values(), file=sys.stderr)
