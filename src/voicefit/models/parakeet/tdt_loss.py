"""The loss of a token-and-duration transducer (Xu et al., 2023), without keeping the joint's logits.

A cell is a frame together with a number of labels written so far. The loss needs only a few of each cell's
thousands of logits: the next label's, the blank's, and the durations'.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from voicefit.models.compute import to_device

_LOGITS_AT_ONCE = {"cpu": 2**21, "gpu": 2**26}  # on a CPU, few enough to stay in its cache
_NEVER = -1e9  # as a log-probability. Minus infinity would make the gradient NaN
# A cell's gradient against the largest, which is about the chance that an alignment passes it.
_NEGLIGIBLE = 1e-6


def cell_scores(hidden: Tensor, wanted: Tensor, weight: Tensor, bias: Tensor, duration_count: int) -> Tensor:
    """Log-probabilities of each cell's `wanted` symbols, then of the durations: (cells, 2 + durations).

    `hidden` is what the joint's head takes, (cells, width), and `wanted` is (cells, 2): a label and the blank.
    """
    scores: Tensor = _CellScores.apply(hidden, weight, bias, wanted, duration_count)  # type: ignore[no-untyped-call]
    return scores


class _CellScores(torch.autograd.Function):
    """The backward pass computes the logits again, and on a CPU only for the few cells near a likely alignment."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, count: int) -> Tensor:
        ctx.save_for_backward(hidden, weight, bias, wanted)
        ctx.count, ctx.size = count, max(1, _LOGITS_AT_ONCE["cpu" if hidden.is_cpu else "gpu"] // len(weight))
        blocks = zip(hidden.split(ctx.size), wanted.split(ctx.size), strict=True)
        return torch.cat([_scores(block, weight, bias, symbols, count) for block, symbols in blocks])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, wanted = ctx.saved_tensors
        weight, bias = (each.detach().requires_grad_(each.requires_grad) for each in (weight, bias))
        cells, to_hidden = torch.arange(len(hidden), device=hidden.device), torch.zeros_like(hidden)
        if hidden.is_cpu:  # elsewhere, counting them would wait for the device
            sizes = gradient.abs().amax(1)
            cells = cells[~(sizes <= _NEGLIGIBLE * sizes.max())]  # which keeps NaN
        for some in cells.split(ctx.size):
            block = hidden.detach()[some].requires_grad_()
            with torch.enable_grad():
                _scores(block, weight, bias, wanted[some], ctx.count).backward(gradient[some])
            to_hidden[some] = block.grad
        return to_hidden, weight.grad, bias.grad, None, None


def _scores(hidden: Tensor, weight: Tensor, bias: Tensor, wanted: Tensor, count: int) -> Tensor:
    logits = linear(hidden, weight.to(hidden.dtype), bias.to(hidden.dtype))
    symbols, durations = (
        part.float().log_softmax(-1) for part in logits.split([len(weight) - count, count], 1)
    )
    return torch.cat([symbols.gather(1, wanted), durations], 1)


def lattice_losses(
    scores: Tensor, frame_counts: Sequence[int], label_counts: Sequence[int], durations: Sequence[int]
) -> Tensor:
    """Each clip's negative log-likelihood over all alignments. `scores` is (clips, frames, labels + 1, 2 + durations).

    The forward algorithm takes one frame at a time. Labels of duration 0 chain within a frame, which is a scan.
    """
    moving = [duration for duration in durations if duration]
    of_moving = torch.stack([scores[..., 2 + durations.index(duration)] for duration in moving], -1)
    by_label, by_blank = (scores[..., symbol, None] + of_moving for symbol in (0, 1))
    staying = scores[..., :-1, 0] + scores[..., :-1, 2 + durations.index(0)]
    chains = pad(staying, (1, 0)).cumsum(-1)  # of writing the first labels without leaving the frame
    arriving = pad(scores.new_zeros(len(scores), 1), (0, scores.shape[2] - 1), value=_NEVER)
    alphas: list[Tensor] = []
    leaving: list[tuple[Tensor, ...]] = []  # by frame, then by duration
    for chain, label, blank in zip(chains.unbind(1), by_label.unbind(1), by_blank.unbind(1), strict=True):
        if leaving:
            sources = [leaving[-step][index] for index, step in enumerate(moving) if step <= len(leaving)]
            arriving = torch.stack(sources).logsumexp(0)
        alphas.append(alpha := (chain + (arriving - chain).logcumsumexp(-1))[..., None])
        written = pad((alpha + label)[:, :-1], (0, 0, 1, 0), value=_NEVER)
        leaving.append(torch.logaddexp(written, alpha + blank).unbind(-1))
    # An alignment ends with a blank that steps from the last label to just past the last frame.
    lengths, labels, steps = (to_device(each, scores.device) for each in (frame_counts, label_counts, moving))
    frames = lengths[:, None] - steps
    clips, kinds = (torch.arange(len(each), device=scores.device) for each in (scores, moving))
    ends = (torch.stack(alphas, 1) + by_blank)[clips[:, None], frames.clamp(min=0), labels[:, None], kinds]
    return -ends.masked_fill(frames < 0, _NEVER).logsumexp(-1)
