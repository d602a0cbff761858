# Release d447184 ran this on the images of test_runs.py. Of each run, the files that identify it and its result are kept.
job: job.yaml
seeds: 0
baselines: pooled
arms:
  plain:
  tuned: {learner.recipe: paper, uploads.bits: 16, unknown.false_alarms: 0.1, quorum.grace_seconds: 5}
