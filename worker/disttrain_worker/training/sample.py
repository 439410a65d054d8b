"""A random sample of the training rows on rank 0, which is the same for any number of ranks."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from disttrain_worker.features.draws import Purpose, other_seed, uniform
from disttrain_worker.features.encoding import Block, columns_of, encode, width_of
from disttrain_worker.runtime.communicator import Communicator
from disttrain_worker.training.prepare import PreparedTable
from disttrain_worker.training.scorer import Scores

_CELLS, _ROWS = 500_000, (300, 2000)


@dataclass(frozen=True)
class TrainingSample:
    """Its rows are in random order, so the first few are a sample too."""

    inputs: pa.RecordBatch  # a column for each feature
    block: Block  # what they became
    scores: Scores

    @classmethod
    def gather(cls, data: PreparedTable, scores: Scores, gang: Communicator) -> Self | None:
        """`scores` are of this rank's training rows. All ranks call this; rank 0 gets it."""
        shard, features = data.shards["train"], data.signature.features
        width = 1 if features[0].kind == "sparse" else width_of(features)
        share = np.clip(_CELLS / width, *_ROWS) / gang.sum_counts([shard.num_rows])[0]
        numbers = shard.sample_ids if shard.queries is None else shard.row_numbers
        draws = uniform(numbers, other_seed(data.splitter.seed, Purpose.TRAINING_SAMPLE), 0)
        columns = columns_of(features, shard.schema)
        own = shard.filter(chosen := draws < share).select(columns).to_arrow().select(columns)

        message = io.BytesIO()
        np.save(message, draws[chosen])
        np.save(message, scores[chosen])
        with pa.ipc.new_stream(message, own.schema) as writer:
            writer.write(own)
        streams = list(map(io.BytesIO, gang.gather_bytes(message.getvalue())))
        if gang.rank:
            return None
        order = np.concatenate([np.load(stream) for stream in streams]).argsort()
        scores = np.concatenate([np.load(stream) for stream in streams])
        batches = [batch for stream in streams for batch in pa.ipc.open_stream(stream)]
        inputs = pa.concat_batches(batches).take(order)
        return cls(inputs, encode(features, inputs, shard, 0), scores[order])
