"""Trains on the CPU under torch.profiler, and prints the peak that it saw."""

import json

import torch

with torch.profiler.profile(profile_memory=True) as profiler:
    model = torch.nn.Sequential(
        torch.nn.Linear(300, 1000), torch.nn.Tanh(), torch.nn.Linear(1000, 7)
    )
    for _ in range(3):
        model(torch.randn(999, 300)).square().sum().backward()
profiler.export_chrome_trace("trace.json")
with open("trace.json") as trace:
    events = [event for event in json.load(trace)["traceEvents"] if event["name"] == "[memory]"]
print(max(event["args"]["Total Allocated"] for event in events))
