# Steel surface defects (NEU) in a strict stream, with a frozen pretrained encoder: no replay, and no forgetting.
name: steel-defects-pretrained
seed: 0
rounds: 3
data: neu

scenario:
  source: folder
  shares: 3
  stream: strict
  classes_per_task: 2
  samples_per_class: 100

learner:
  name: statistics
  encoder: {name: pretrained, model: facebook/dinov2-small, image_size: 112}
