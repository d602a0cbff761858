# For `protofed compare`: what 8-bit uploads save and cost on English work orders (MaintIE).
name: compare-uploads-maintie
job: maintie.yaml
set: {scoring: {every: 20, last: 5}}
seeds: [0, 1, 2]
last_rounds: 5
baselines: []

arms:
  exact: {}
  8-bit: {uploads.bits: 8}
