name: vision
rounds: 1
scenario: {source: inbox, interval_seconds: 0, poll_seconds: 0.2, settle_seconds: 0.5, held_out_from: 10}
learner:
  name: statistics
  encoder: {name: pretrained, model: tiny-vision, image_size: 24}
