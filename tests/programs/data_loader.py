"""Loads batches in two workers, and prints their pids."""

import json
import os

import torch


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.zeros(1 << 20), os.getpid()


loader = torch.utils.data.DataLoader(Samples(), num_workers=2, multiprocessing_context="fork")
print(json.dumps(sorted({int(pid) for _, pid in loader})))
