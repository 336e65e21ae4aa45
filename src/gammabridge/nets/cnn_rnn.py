"""`cnn-rnn`: a shared CNN, then an LSTM over the triggered telescopes, brightest first."""

import torch
from torch import Tensor, nn

from gammabridge.nets.array_network import ArrayConfig, Encoder, SharedEncoder, perceptron


class CnnRnn(ArrayConfig):
    hillas: bool = True  # each image's moments, beside its pixels

    def encoder(self) -> Encoder:
        return SharedEncoder(self, self.hillas)

    def exchange(self) -> nn.Module:
        return _Recurrence(self.width)


class _Recurrence(nn.Module):
    """Empty slots come last, so they change nothing. Each hears the last filled one's memory."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.normalise, self.lstm = nn.LayerNorm(width), nn.LSTM(width, width, batch_first=True)
        self.update = perceptron(3 * width, width, width)

    def forward(self, states: Tensor, edges: Tensor, present: Tensor) -> Tensor:
        states = self.normalise(states)
        memory = self.lstm(states)[0].float()
        is_last = present * (present.cumsum(dim=1) == present.sum(dim=1, keepdim=True))
        final = (is_last * memory).sum(dim=1, keepdim=True).expand_as(memory)
        change: Tensor = self.update(torch.cat([states, memory, final], dim=-1))
        return change
