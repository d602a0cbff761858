# CIFAR-10 on a frozen DINOv2, two new classes at a time. Not like for like with a network that starts from nothing.
name: cifar10-pretrained
seed: 0
rounds: 5
data: cifar10

scenario:
  source: cifar10
  shares: 3
  stream: strict
  classes_per_task: 2
  samples_per_class: 20
  held_out_per_class: 100  # a core embeds only one or two images a second

learner:
  name: statistics
  encoder: {name: pretrained, model: facebook/dinov2-base, image_size: 224, resampling: bicubic}

scoring: {every: 5}
