import pytest

pytest.register_assert_rewrite("rigs.cases", "rigs.old_requests")
