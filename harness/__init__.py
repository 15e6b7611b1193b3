"""The concepts: ops, cases, bounds, places, checks, the front end and the test harness."""

VERSION = "0.1.0"
