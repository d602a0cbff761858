# Steel surface defects (NEU), three random classes a task. Any folder of class folders works: pass it with --data.
name: steel-defects
seed: 0
rounds: 25
data: neu

scenario:
  source: folder
  shares: 3
  stream: recurring
  classes_per_task: 3
  samples_per_class: 30

learner:
  name: prototypes
  episodes: 10
  episode_size: 60
  halve_rate_after: [15, 20]
  encoder: {name: conv4, image_size: 48, channels: 1}

aggregator: margin
