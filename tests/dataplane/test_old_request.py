"""The one scene of tests/slow that is always run. It takes a minute, nearly all of it idle."""

from rigs.old_requests import caller_leaves_after_output, play


def test_a_caller_that_leaves_after_a_quiet_minute_does_not_crash_envoy():
    play(caller_leaves_after_output)
