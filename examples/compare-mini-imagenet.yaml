# For `protofed compare`: the five arms of FCIL-COFPO's Table 1 on Mini-ImageNet, and our recipe.
name: compare-mini-imagenet
job: mini-imagenet.yaml
set: {scenario.pool: common, scoring.every: 25, learner.encoder.mixed_precision: true}
seeds: [0]
last_rounds: 5
headline: local_accuracy
baselines: []

# The paper's recipe is 35 episodes a round, with Adam at 0.001, halved after rounds 50 and 90.
# It gives no strength for FedProx's term. Ours is μ = 0.01.
arms:
  fcil-cofpo: {learner.recipe: paper, aggregator: margin}
  anchored: {learner.recipe: anchored, aggregator: margin}
  pn-fedavg: {learner.recipe: paper, learner.replay: false, aggregator: mean}
  without-replay: {learner.recipe: paper, learner.replay: false, aggregator: margin}
  pn-fedavg-r: {learner.recipe: paper, aggregator: mean}
  pn-fedprox-r: {learner.recipe: paper, learner.proximal: 0.005, aggregator: mean}
