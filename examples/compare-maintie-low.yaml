# For `protofed compare`: FedAmend's Table 2 (Low non-IID) on MaintIE.
name: compare-maintie-low
job: maintie-low.yaml
set: {rounds: 10, scoring.every: 5}
seeds: [0, 1, 2]

arms:
  fedavg: {learner.method: fedavg}
  fedamend: {learner.method: fedamend, learner.proximal: 0.001}
  partial-labels: {learner.method: partial-labels}
