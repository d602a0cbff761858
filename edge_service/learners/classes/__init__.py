"""What the learners of classes share: embedding samples, naming the nearest class, and counting hits."""
