"""Forks, and loads data in workers, while censuses are being taken."""

import os
import sys
import time

import torch


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.full([100_000], index)


kept = []
for batch in torch.utils.data.DataLoader(Rows(), batch_size=4, num_workers=2):
    kept.append(batch.clone())
if (pid := os.fork()) == 0:
    sys.exit(len([batch[0, :9].clone() for batch in kept]))
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
print(sum(int(batch.sum()) for batch in kept))
