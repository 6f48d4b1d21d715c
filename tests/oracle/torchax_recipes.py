"""The recipes for torchax in docs/from-pytorch.md keep their extents symbolic, and give PyTorch's values."""

import contextlib
import re
import tempfile
from pathlib import Path

import torch
import transformers
from command import assert_same, run_tracelo, tracelo

PAGE = Path(__file__).parents[2] / "docs" / "from-pytorch.md"


def check(path, entry, module, *inputs):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*inputs))
    results = run_tracelo(Path(path).read_bytes(), [x.numpy() for x in inputs], "jit", "--entry", entry)
    assert_same(results, [x.numpy() for x in expected], entry)
    return [torch.from_numpy(x) for x in results]


def tokens(*shape):
    return torch.randint(0, 1000, shape, dtype=torch.int32)


def recipes(page):
    text = PAGE.read_text().partition("## PyTorch/XLA")[0]
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, page)
    tracelo(*re.search(r"^tracelo (compile .*)", text, re.M)[1].split())
    check("model.jax", "main", page["net"], torch.randn(5, 784))
    for batch, length in [(1, 1), (3, 17), (8, 256)]:
        [memory] = check("translate.tracelo", "encode", page["encoder"], tokens(batch, length))
        cache = torch.zeros(batch, page["CAPACITY"], 2 * page["WIDTH"])
        for position in (0, 1, 40):
            inputs = tokens(batch, 1), torch.tensor([position], dtype=torch.int32), cache, memory
            cache = check("translate.tracelo", "step", page["step"], *inputs)[1]
    plan = tracelo("dump", "step.jax", "--stage=plan", "--max=batch=8", "--max=length=256").decode()
    assert "with first" in plan and "copy" not in plan, plan


def bert(page):
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
    net = transformers.BertModel(transformers.BertConfig(vocab_size=1000, **sizes))
    page["export"]("bert.jax", net, (tokens(2, 5), tokens(2, 5) % 2), ["batch, length"] * 2, ["length <= 512"])
    tracelo("compile", "bert.jax", "--output=bert.tracelo", "--max=batch=4", "--max=length=100")
    for shape in [(1, 1), (3, 17), (4, 100)]:
        mask = (torch.arange(shape[1]) <= tokens(shape[0], 1) % shape[1]).int()
        check("bert.tracelo", "main", net, tokens(*shape), mask)


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    names = {}
    recipes(names)
    bert(names)
