# The CIFAR-10 protocol of the FCIL-COFPO paper. It downloads the data once, and takes hours without a GPU.
name: cifar10
seed: 0
rounds: 500

scenario:
  source: cifar10
  shares: 3
  stream: recurring
  classes_per_task: 3
  samples_per_class: 100

learner:
  name: prototypes
  memory_per_class: 10
  episodes: 35
  episode_size: 128
  learning_rate: 0.001
  halve_rate_after: [50, 90]
  encoder: {name: conv4, image_size: 32}

aggregator: margin

scoring: {every: 10, last: 5}
