name: trained
rounds: 1
scenario: {source: inbox, interval_seconds: 0, poll_seconds: 0.2, settle_seconds: 0.5, held_out_from: 10}
learner:
  name: prototypes
  memory_per_class: 5
  encoder: {name: conv4, image_size: 24, channels: 1, width: 6}
