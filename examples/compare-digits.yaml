# For `protofed compare`: what replay is worth on the digits, and what a site gains by joining. Nothing to download.
name: compare-digits
job: digits.yaml
seeds: [0, 1]

arms:
  federated: {}
  no-replay: {learner.replay: false}
