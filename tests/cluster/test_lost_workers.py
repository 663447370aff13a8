"""Each drill itself checks that no message was lost, no answer doubled and no finished effect repeated."""

import pytest
from cluster import drills


@pytest.mark.parametrize("failure", [drills.pause_a_worker, drills.kill_a_worker])
def test_other_workers_take_over(drill, failure):
    assert drill(failure)["turns taken over"] > 0
