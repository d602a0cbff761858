# The trimmed mean beside its two extremes, the mean and the median, on the digits at five edges.
name: own-aggregator
job: digits
set: {scenario.shares: 5}
seeds: [0, 1]
baselines: []

arms:
  mean: {aggregator: mean}
  trimmed: {aggregator: {name: trimmed-mean, trim: 1}}
  median: {aggregator: median}
