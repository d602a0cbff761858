"""The long version, which `make chaos` runs. Its name keeps it out of `make test`."""

import os
import time
from collections import Counter
from random import Random

import pytest

from tests.chaos.federation import Federation
from tests.chaos.jobs import JOBS, write_inputs
from tests.chaos.plan import draw_jobs
from tests.chaos.services import kill_together, soon
from tests.chaos.trial import Kill, trial

SEED = int(os.environ.get("CHAOS_SEED", 0))
KILLS = int(os.environ.get("CHAOS_KILLS", 100))


def found_under_fire(federation, random):
    """Starts the federation, with kills in the first start of the cloud and in each edge's enrolment."""
    cloud, (first, second) = federation.cloud, random.sample(federation.edges, 2)

    def strike(phase, victims, sign):
        for victim in victims:
            victim.run()
        soon(lambda: victims[0].ready() or sign())
        time.sleep(random.uniform(0, 0.01))
        kill_together(victims)
        federation.start_cloud()
        return Kill("before any job", tuple(sorted(victim.name for victim in victims)), phase)

    yield strike("start-up", [cloud], (cloud.state / "cloud.db").exists)
    federation.invite_edges()
    yield strike("enrolment", [first], (first.state / "edge.profile").exists)
    yield strike("enrolment", [second, cloud], lambda: f"{second.name} enrolled" in cloud.log)


def print_tally(kills):
    print(f"{len(kills)} kills, of {sum(len(kill.victims) for kill in kills)} processes")
    for title, values in {
        "learner": [kill.learner for kill in kills],
        "victim": ["+".join(kill.victims) for kill in kills],
        "phase": [kill.phase for kill in kills],
    }.items():
        print(f"  by {title}: {', '.join(f'{value} {count}' for value, count in Counter(values).most_common())}")


@pytest.mark.timeout(0)  # every wait has a limit of its own
def test_kills_at_random_moments_change_no_round(tmp_path):
    print(f"\nSeed {SEED}; states and logs are in {tmp_path}")
    random = Random(SEED)
    write_inputs(tmp_path)
    with Federation(tmp_path) as federation:
        kills = list(found_under_fire(federation, random))
        for job, moments in draw_jobs(random, KILLS - len(kills)):
            landed, model_sha256 = trial(federation, job, moments)
            print(f"{job['name']:<14}{job['rounds']:>3} rounds,{len(landed):>2} kills, as undisturbed: {model_sha256}")
            kills += landed
    print_tally(kills)
    assert len(kills) == KILLS
    assert {kill.learner for kill in kills} >= JOBS.keys()
