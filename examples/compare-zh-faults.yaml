# For `protofed compare`: FedAmend's Table 3 (High non-IID) on Chinese fault reports, with the missing types unlabelled.
name: compare-zh-faults
job: zh-faults.yaml
set: {scoring.every: 5}
seeds: [0]

arms:
  fedavg: {learner.method: fedavg}
  fedamend: {learner.method: fedamend, learner.proximal: 0.001}
  partial-labels: {learner.method: partial-labels}
