"""Muon (Jordan et al., 2024) for the hidden layers, which needs far fewer steps than Adam, and Adam for the rest."""

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_SMALLEST_SIDE = 8  # thinner matrices are input and output layers


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are leveled. torch's own takes no convolutions and needs torch 2.9."""

    def __init__(self, parameters: list[nn.Parameter], lr: float) -> None:
        super().__init__([{"params": parameters}], {"lr": lr, "momentum": 0.9, "weight_decay": 0.05})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p.grad is not None):
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.lerp_(parameter.grad, 1 - group["momentum"])
                update = _orthogonalize(parameter.grad.lerp(velocity, group["momentum"]).flatten(1))
                size_of_adam_step = 0.2 * max(update.shape) ** 0.5
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.view_as(parameter), alpha=group["lr"] * size_of_adam_step)


def make_optimizers(network: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    hidden = {p for p in network.parameters() if p.ndim > 2 and min(p.shape[:2]) >= _SMALLEST_SIDE}
    return [
        Muon([p for p in network.parameters() if p in hidden], learning_rate),
        torch.optim.Adam([p for p in network.parameters() if p not in hidden], learning_rate / 2, foreach=True),
    ]


def _orthogonalize(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T.contiguous()
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
