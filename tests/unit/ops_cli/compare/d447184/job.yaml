name: parts
rounds: 1
scenario: {source: folder, shares: 1}
learner: {episodes: 1, encoder: {image_size: 16, width: 2}}
