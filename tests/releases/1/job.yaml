name: digits
rounds: 5
scenario: {source: digits, shares: 1, stream: strict, classes_per_task: 2}
learner: {episodes: 100, memory_per_class: 5, encoder: {image_size: 16, channels: 1, width: 4}}
