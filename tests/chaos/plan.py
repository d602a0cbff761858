"""Draws the jobs, and the moments and victims of their kills, from a seed."""

from tests.chaos.jobs import JOBS
from tests.chaos.lockstep import PHASES
from tests.chaos.trial import Moment

KILLS_IN_A_JOB = 8
VICTIMS = {
    ("cloud",): 6,
    ("running",): 6,
    ("held",): 1,
    ("cloud", "running"): 2,
    ("running", "held"): 1,
    ("cloud", "running", "held"): 1,
}


def draw_jobs(random, kills):
    """Each job with its moments. They make exactly this many kills, shared evenly among the learners."""
    for position, (learner, job) in enumerate(JOBS.items()):
        share = len(range(position, kills, len(JOBS)))
        for number, done in enumerate(range(0, share, KILLS_IN_A_JOB), 1):
            moments = list(_draw_moments(random, min(KILLS_IN_A_JOB, share - done)))
            # A whole round follows the last kill, to show what it has done to the edges' state.
            rounds = moments[-1].step // len(PHASES) + 2
            yield job | {"name": f"{learner}-{number}", "seed": random.randrange(1000), "rounds": rounds}, moments


def _draw_moments(random, kills):
    step = random.choice([0, 0, 1, 2, 3])
    while kills:
        (victims,) = random.choices(list(VICTIMS), list(VICTIMS.values()))
        # Most steps take a small part of a round. The cloud closes one in the second edge's turn.
        turns = tuple(0.7 * random.random() ** 2 for _ in range(random.randint(1, 2) if step else 1))
        # The held edge must not start, or nothing would hold the job.
        again = kills > 1 and victims[0] != "held" and random.random() < 0.08
        yield Moment(step, victims, turns, random.uniform(0.2, 1.5 if victims[0] == "cloud" else 4) if again else None)
        kills -= 1 + again
        # Three steps on, both edges have worked again, so the next kill does not find one importing torch.
        step += random.randint(3, 5)
