# For `protofed compare`: FedAmend's Table 3 (High non-IID) on MaintIE, with the missing types unlabelled.
name: compare-maintie
job: maintie.yaml
set: {scoring.every: 5}
seeds: [0, 1, 2]

arms:
  fedavg: {learner.method: fedavg}
  fedamend: {learner.method: fedamend, learner.proximal: 0.001}
  partial-labels: {learner.method: partial-labels}
