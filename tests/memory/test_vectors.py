import numpy as np

from harnessd.memory.index.vectors import Vectors, quantized


def test_the_fast_scan_agrees_with_the_exact_one_inside_any_scope(tmp_path):
    random = np.random.default_rng(1)
    # Real embeddings share an offset, and lie in clusters.
    points = (
        0.5
        + random.standard_normal((200, 384))[random.integers(0, 200, 12_000)]
        + random.standard_normal((12_000, 384))
    )
    points = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    vectors = Vectors(tmp_path / "vectors", 384)
    for start in range(10_000, -1, -1000):
        vectors.put(list(range(start, start + 1000)), list(map(quantized, points[start : start + 1000])))
    for share, each in [(1.0, vectors), (0.4, vectors), (0.01, Vectors(tmp_path / "vectors", 384))]:
        allowed, found = random.random(12_000) < share, 0
        for query in points[-30:]:
            nearest = each.nearest(query, allowed, 10)
            assert all(allowed[number] and number < 11_000 for number in nearest)
            assert np.allclose(list(nearest.values()), points[list(nearest)] @ query, atol=0.01)
            found += len(nearest.keys() & each.nearest(query, allowed, 10, exact=True).keys())
        assert found >= 0.98 * 300
