name: orders
rounds: 1
scenario: {source: inbox, interval_seconds: 0, poll_seconds: 0.2, settle_seconds: 0.5, held_out_from: 10}
learner:
  name: entities
  types: [Part, State, Action]
  encoder: tiny-text
  trained_layers: 1
  lstm_width: 6
  epochs: 20
  learning_rate: 0.003
  head_learning_rate: 0.02
