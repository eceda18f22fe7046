"""The Ray adapter on a real local Ray instance. `make test-ray` runs it where only loopback can be reached."""

import os

import numpy as np
import pytest
import ray

import anyshape.ray
from tests import models


@pytest.fixture(scope="module", autouse=True)
def cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(num_cpus=3, include_dashboard=False, object_store_memory=200 << 20, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


def test_columns_are_mapped_and_ragged_rows_need_no_padding(tmp_path):
    models.model("lookup").save(tmp_path / "m.anyshape")
    rows = [{"key": i, "tokens": np.arange(1 + i % 3), "mask": np.full(1 + i % 3, i, np.float32)} for i in range(24)]
    mapped = anyshape.ray.map_batches(
        ray.data.from_items(rows, override_num_blocks=2),
        tmp_path / "m.anyshape",
        columns={"ids": "tokens"},
        keep=["key"],
        batch_size=6,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    results = sorted(mapped.take_all(), key=lambda row: row["key"])
    for row, result in zip(rows, results, strict=True):
        vectors, count = models.looked_up(row["tokens"], row["mask"])
        np.testing.assert_array_equal(result["vectors"], vectors)
        assert result["count"] == count


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_worker_loads_once_and_keeps_to_its_cpus(cpus):
    class Observed(anyshape.ray.Predictor):
        def __call__(self, batch):
            seen = {"threads": self.model.threads, "model": f"{os.getpid()} {id(self.model)}"}
            return super().__call__(batch) | {name: [value] * len(batch["x"]) for name, value in seen.items()}

    x = np.random.default_rng(0).standard_normal((40, 7), np.float32)
    dataset = ray.data.from_items([{"x": row} for row in x], override_num_blocks=4)
    results = dataset.map_batches(
        Observed,
        fn_constructor_args=[models.model("rows")],
        batch_size=5,
        num_cpus=cpus,
        compute=ray.data.ActorPoolStrategy(size=1),
    ).take_all()
    assert {row["threads"] for row in results} == {cpus}
    assert len({row["model"] for row in results}) == 1
    assert sorted(tuple(row["y"]) for row in results) == sorted(map(tuple, models.model("rows")(x)[0]))
