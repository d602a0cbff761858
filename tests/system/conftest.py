from contextlib import ExitStack

import pytest


@pytest.fixture
def plants(cloud, vision_models):
    """Starts a standing job, and an edge for each name."""
    from tests.harness.plants import INBOX, STATISTICS, Plant

    def begin(*names, models=vision_models, **job):
        cloud.submit(**{"rounds": 1, "scenario": INBOX, "learner": STATISTICS} | job)
        made = [Plant(cloud, name, models) for name in names]
        for plant in made:
            stack.callback(plant.stop)
            plant.start()
        return made

    with ExitStack() as stack:
        yield begin
