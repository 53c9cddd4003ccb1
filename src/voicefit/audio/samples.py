"""The one form that audio takes inside voicefit, and resampling to it."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
Samples = NDArray[np.float32]  # mono, full scale is 1

FILTER_REACH_S = 0.02  # more than the resampling filter looks to either side, at any supported rate


def join(blocks: Iterable[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def resample(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """Consecutive blocks at `rate`, as blocks at 16 kHz: n samples give ceil(n * 16000 / rate), undelayed."""
    if rate == SAMPLE_RATE:
        yield from blocks
        return
    resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE, threads=1)

    def convert(block: Samples) -> Samples:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block)[None], "flt", "mono")
        frame.sample_rate = rate
        return join(out.to_ndarray()[0] for out in resampler.resample(frame))

    taken = given = 0
    for block in blocks:
        if len(block):
            converted = convert(block)
            taken, given = taken + len(block), given + len(converted)
            yield converted
    # Silence pushes the end through the filter; the resampler's own flush loses very short input.
    owed = -(-taken * SAMPLE_RATE // rate) - given
    yield convert(np.zeros(round(2 * FILTER_REACH_S * rate), np.float32))[:owed]
