import pyarrow as pa

from disttrain_worker.graph.sharding.index import _as_type


def test_text_with_leading_zeros_names_no_integer_node():
    assert _as_type(pa.array(["7", "007", "0"]), pa.int64()).to_pylist() == [7, None, 0]
