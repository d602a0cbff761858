import numpy as np

from edge_service.learners.embeddings import Embeddings


def test_more_embeddings_than_stay_in_memory_come_back_as_they_were_first_put():
    rows, embeddings = np.random.default_rng(0).normal(size=(9000, 3)), Embeddings()
    for number, row in enumerate(rows):
        embeddings.put(str(number), row)
        embeddings.put(str(number // 2), -row)
    assert np.array_equal([embeddings[str(number)] for number in range(len(rows))], rows)
