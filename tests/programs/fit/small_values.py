"""Each expression must give on the simulated GPU what it gives on the processor."""

import torch
from torch.nn import functional  # noqa: F401

EXPRESSIONS = """
    x % 4, x // 3, x * 2 + 1, 7 - x, x / 2, x**2, -x, x.abs(), x << 1, x.clamp(2, 5), 2**x
    (x > 3) & True, ~(x == 2) | (x < 1), (x > 3) ^ (x > 5), (x > 3).long().cumsum(-1)
    x.sum(), x.sum(0), x.float().mean(), x.max(), x.max(1).indices, x.argmin(), x.prod(1), x.amax(0)
    (x > 0).all(), (x > 8).any(1), x.count_nonzero(), torch.equal(x, x + 0), torch.equal(x, x + 1)
    x.t().contiguous(), x.flip(1), x.roll(1), x.repeat(2, 1), x[:, ::2].clone(), x.tril(), x.diff()
    torch.cat([x, x]), torch.stack([x, x], 2), functional.pad(x, (1, 2), value=9), x.split(2, 1)[1]
    x[x > 3], x[[1, 0]], x.gather(1, x % 4), x.index_select(1, x[0] % 2), x.masked_select(x < 5)
    x.nonzero(), torch.where(x > 3)[1], x.unique(), x.unique(return_counts=True)[1], x[0].bincount()
    x.unique(dim=0), x[0].unique_consecutive(), x[0].repeat_interleave(x[1]), functional.one_hot(x)
    x.sort(descending=True).values, x.topk(2).indices, x.float().argmax(1), torch.isin(x, x[0])
    torch.where(x > 3, x, 0), x.masked_fill(x > 3, -1), x.clone().add_(x), x.half().sqrt().long()
    torch.zeros_like(x).scatter_(1, x % 2, 5), x.clone().index_put_((x > 4,), x[0, 0])
    x.new_ones(3), torch.arange(2, 9, device=x.device), torch.full((2,), 3.5, device=x.device)
    torch.eye(2, device=x.device), torch.linspace(0, 1, 3, device=x.device), x.to(torch.int32)
    torch.randperm(5, device=x.device).sort().values, torch.searchsorted(x[0].sort().values, x[1])
    torch.rand(9, device=x.device).lt(1).all(), torch.randint(3, 4, (2,), device=x.device)
    torch.randn(4096, 2048, device=x.device).isfinite().all(), x.new_zeros(2)
    torch.randn(9).to(x.device).isnan().any(), x.new_full((2,), 7), x.bool()
"""

x = torch.tensor([[3, 1, 1, 6], [0, 5, 2, 7]])
for line in EXPRESSIONS.strip().splitlines():
    results = (eval(line.strip(), globals() | {"x": it}) for it in (x, x.cuda()))
    for number, (right, ours) in enumerate(zip(*results), 1):
        right, ours = (torch.as_tensor(it).tolist() for it in (right, ours))
        print("same" if right == ours else f"number {number} of {line}: {ours}, not {right}")
