"""Each drill itself checks that no message was lost, no answer doubled and no finished effect repeated."""

from cluster import drills


def test_a_front_end_is_killed(drill):
    assert drill(drills.kill_a_front_end)["requests sent again"] > 0


def test_postgresql_restarts(drill):
    assert drill(drills.restart_postgresql)["turns"] >= 20


def test_temporal_restarts(drill):
    assert drill(drills.restart_temporal)["turns"] >= 20
