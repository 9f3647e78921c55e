"""The package with PyTorch on the CPU. Prints what it answered, beside references."""

import contextlib
import json
import sys
import warnings

import memhook
import numpy
import torch

MIB = 1 << 20
# PyTorch Geometric needs this name, which PyTorch has stopped exporting.
torch.jit.script = torch.jit._script.script


class Transient(torch.nn.Module):
    def forward(self, image):
        return torch.ones(512 * MIB, dtype=torch.uint8)[0] + image.sum()


class Pair(torch.nn.Module):
    def forward(self, left, right):
        seen.append([float(left.sum()), float(right.sum()), self.training, torch.is_grad_enabled()])


class Batch(torch.nn.Module):
    def forward(self, batch):
        seen.append(type(batch).__name__)


def refusal(function, *arguments):
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)


def inference():
    torch.ones(700 * MIB, dtype=torch.uint8)
    result = memhook.profile_memory(Transient(), torch.ones(4), "profile.log")
    one, two, pair = torch.ones(1), torch.ones(2), Pair()
    for data in ({"right": two, "left": one}, (one, two), [one, numpy.ones(2)]):
        memhook.profile_memory(pair, data)
    for data in ({"left": one}, (one, two)):
        memhook.profile_memory(Batch(), data)
    refusals = [refusal(memhook.profile_memory, model, one) for model in (len, "a.pt", None, one)]
    assert pair.training and "tensorflow" not in sys.modules
    return {"result": result, "seen": seen, "refusals": refusals}


def work():
    import torchvision

    class Branched(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone = torch.nn.ModuleList([torch.nn.Linear(100, 200, bias=False)])
            self.heads = torch.nn.ModuleList(torch.nn.Linear(200, 10, bias=False) for _ in "abc")

        def forward(self, rows):
            features = self.backbone[0](rows[:5])
            return [head(features) for head in self.heads]

    profiler, resnet = memhook.Profiler(), torchvision.models.resnet18()
    encoder = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
    results = {
        "resnet_params": profiler.profile_params(resnet),
        "resnet_macs": profiler.profile_macs(resnet, torch.rand(1, 3, 224, 224)),
        "branched_params": profiler.profile_params(Branched(), 3),
        "branched_macs": profiler.profile_macs(Branched(), torch.rand(8, 100), 3),
        "encoder_macs": profiler.profile_macs(encoder, torch.rand(1, 10, 64)),
        "lstm_macs": profiler.profile_macs(torch.nn.LSTM(8, 16), torch.rand(10, 1, 8)),
        "no_branches": refusal(profiler.profile_params, resnet, 0),
    }
    assert resnet.bn1.num_batches_tracked == 0 and torch.backends.mkldnn.enabled
    assert "FLOP counter" in results["resnet_macs"].method
    return results


def stats():
    from torch_geometric.data import Data, HeteroData
    from torch_geometric.datasets import FakeDataset, KarateClub
    from torch_geometric.profile import get_data_size, get_stats_summary
    from torch_geometric.profile.profile import CUDAStats
    from torch_geometric.profile.utils import medibyte_to_megabyte as from_smi

    model = torch.nn.Sequential(torch.nn.Linear(10, 10), torch.nn.Linear(10, 10))
    model[1].weight = model[0].weight
    model[1].bias.requires_grad = False
    runs = []
    for _ in range(3):
        with memhook.run_stats() as run:
            model(torch.ones(10))
        runs.append(run)

    def summarise(all_stats=runs, dataset=None, suffix="other"):
        return memhook.profile_helper(all_stats, model, dataset, suffix)

    before = summarise()["cpu_tensor_bytes"]
    rows = torch.zeros(1000, 256)
    views = [rows[:10], rows.t(), torch.empty(99, device="meta")]
    tensors = torch.utils.data.TensorDataset(rows[:100], rows[:100])
    own = summarise(dataset=tensors, suffix="cpu")

    club, graphs, mixed = KarateClub(), FakeDataset(6, avg_num_nodes=20), HeteroData()
    mixed["a"].x, mixed["b"].x = torch.ones(5), torch.ones(7)
    graph = Data(x=torch.ones(9, 2))
    datasets = [
        (club, get_data_size(club[0])),
        (graphs, sum(map(get_data_size, graphs))),
        (graphs[:2], sum(map(get_data_size, graphs[:2]))),
        (mixed, get_data_size(mixed)),
        ([graph, graph], get_data_size(graph)),
        (torch.utils.data.DataLoader(torch.utils.data.Subset(tensors, range(25))), 25 * 1024),
        ({"x": numpy.zeros(10), "y": torch.eye(4).to_sparse()}, 80 + 4 * (16 + 4)),
        (range(10), None),
    ]
    theirs = [
        CUDAStats(t, t, 2 * t, 3 * t, from_smi(900 - t), from_smi(100 + t)) for t in (1.0, 4.0)
    ]
    assert views
    return {
        "times": [run.time_s for run in runs],
        "own": own,
        "before": before,
        "datasets": [(summarise(dataset=it)["dataset_bytes"], size) for it, size in datasets],
        "geometric": [summarise(theirs), summarise(get_stats_summary(theirs))],
        "geometric_std": get_stats_summary(theirs).time_std,
        "refusals": [refusal(summarise, bad) for bad in ([], [3], [memhook.RunStats()])],
    }


def command(*arguments):
    """`python -m memhook.profile`, without importing PyTorch again."""
    import io

    from memhook import profile

    sys.argv[1:] = ["--framework", "torch", "--model_path", *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as out:
        with contextlib.redirect_stderr(io.StringIO()) as err:
            return [profile.main(), out.getvalue(), err.getvalue()]


class MakesFile:
    def __reduce__(self):
        return open, ("was-run", "w")


def saved():
    model, image = torch.nn.Conv2d(3, 4, 3), torch.rand(1, 3, 224, 224)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(model).save("script.pt")
        torch.jit.script(torch.nn.Embedding(5, 5)).save("table.pt")
        torch.export.save(torch.export.export(model, (image,)), "exported.pt2")
    torch.save(model, "pickled.pt")
    torch.save(model.state_dict(), "weights.pt")
    torch.save(MakesFile(), "active.pt")
    torch.save(MakesFile(), "old.pt", _use_new_zipfile_serialization=False)
    with open("script.pt", "rb") as whole, open("cut.pt", "wb") as cut:
        cut.write(whole.read(500))
    lines = [
        *(f"{name}.pt" for name in "table pickled weights active old cut missing".split()),
        "exported.pt2",
        "exported.pt2 --allow-pickle",
        "pickled.pt --allow-pickle",
        "table.pt --input-shape 2,7 --input-dtype int64",
        "script.pt --input-shape 1 3 8 8",
        "script.pt --log_file missing/log",
    ]
    return {line: command(*line.split()) for line in lines}


seen = []
print(json.dumps({case: globals()[case]() for case in sys.argv[1:]}))
