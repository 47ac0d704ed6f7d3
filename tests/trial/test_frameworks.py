"""Programs whose loop is a framework's. Its options make the changes."""

from importlib.util import find_spec

import pytest

LLAMA = """
    import torch, transformers
    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2
    )
    model = transformers.LlamaForCausalLM(config)
"""
DATA = """
    import torch
    x = torch.randn(80, 16)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :1]), 4)
"""
LIGHTNING = """
    import lightning
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(16, 1)
        def training_step(self, batch, index):
            loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
            self.log("loss", loss)
            return loss
        validation_step = training_step
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)
    trainer = lightning.Trainer(max_steps=9, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Task(), loader, loader)
"""
TRANSFORMERS = ["transformers.trainer", "transformers.models.llama.modeling_llama"]


def needs(package):
    return pytest.mark.skipif(find_spec(package) is None, reason=f"needs {package}")


def edits(outcome):
    assert outcome["trials"][0]["verdict"] == "kept", outcome["trials"]
    return {edit["lines"][0]: edit["code"] for edit in outcome["best"]["edits"]}


@needs("transformers")
def test_trainer(script, tried_and_typed, line_of):
    training = """
        data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (40, 8))]
        arguments = transformers.TrainingArguments("out", max_steps=9, gradient_checkpointing=True, **options)
        transformers.Trainer(model, arguments, train_dataset=data).train()
    """
    options = "options = dict(per_device_train_batch_size=2, gradient_accumulation_steps=2, save_strategy='no')"
    script(LLAMA, options, "options['use_cpu'] = True", training)
    outcome = tried_and_typed("bf16", "no_checkpointing", importing=TRANSFORMERS)
    assert edits(outcome) == {line_of('"out"'): "TrainingArguments(…, bf16=True, gradient_checkpointing=False)"}
    assert outcome["trials"][0]["results"].startswith("same loss, within ")


@needs("transformers")
@pytest.mark.parametrize(
    ("call", "options", "code"),
    [
        ("model.activation_checkpointing_enable()", "", "# Remove the call of activation_checkpointing_enable."),
        ("", "activation_checkpointing=True", "TrainingArguments(…, activation_checkpointing=False)"),
    ],
)
def test_checkpointing_by_its_newer_name(script, tried, call, options, code):
    pytest.importorskip("transformers", minversion="5.27")
    training = f"""
        data = [{{"input_ids": ids, "labels": ids}} for ids in torch.randint(64, (80, 8))]
        arguments = transformers.TrainingArguments("out", max_steps=9, use_cpu=True, save_strategy="no", {options})
        transformers.Trainer(model, arguments, train_dataset=data).train()
    """
    script(LLAMA, call, training)
    assert list(edits(tried("no_checkpointing", faster=True, importing=TRANSFORMERS)).values()) == [code]


@needs("transformers")
def test_generate(script, tried, line_of):
    answering = """
        for _ in range(4):
            model.generate(torch.randint(3, 64, (1, 4)), min_new_tokens=6, max_new_tokens=6, pad_token_id=0)
    """
    script(LLAMA, answering)
    outcome = tried("static_cache", "-o", "kept", faster=True, importing=TRANSFORMERS)
    assert outcome["before"]["step"] == f"an answer of generate at train.py:{line_of('generate')}"
    assert edits(outcome) == {line_of("generate"): 'model.generate(…, cache_implementation="static")'}
    assert outcome["trials"][0]["results"].startswith("same outputs")
    script(LLAMA, answering.replace("=6", "=3"))
    assert tried("--against", "kept")["trials"][0]["reason"] == "an answer has 3 tokens in place of 6"


@needs("lightning")
def test_lightning(script, tried_and_typed, line_of):
    script(DATA, LIGHTNING)
    outcome = tried_and_typed("bf16", "fused_optimizer", importing=["lightning"])
    assert edits(outcome) == {
        line_of("SGD"): "torch.optim.SGD(…, fused=True)",
        line_of("max_steps"): 'Trainer(…, precision="bf16-mixed")',
    }
    assert outcome["trials"][0]["results"].startswith("same loss, within ")


@needs("lightning")
def test_lightning_compiles_the_networks_and_not_the_logging(script, tried_and_typed, line_of):
    quickly = "plain = torch.compile\ntorch.compile = lambda model, mode=None: plain(model, backend='eager')"
    script(DATA, quickly, LIGHTNING)
    found = edits(tried_and_typed("compile", importing=["lightning"]))
    assert found[line_of(".fit")].splitlines()[1:] == ["model.net.forward = torch.compile(model.net.forward)"]


@needs("accelerate")
def test_accelerate(script, tried_and_typed, line_of):
    training = """
        import accelerate
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        net = torch.nn.Linear(16, 1)
        net, optimizer, loader = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.01), loader)
        for inputs, targets in loader:
            with accelerator.accumulate(net):
                accelerator.backward(torch.nn.functional.mse_loss(net(inputs), targets))
                optimizer.step()
                optimizer.zero_grad()
    """
    script(DATA, training)
    found = edits(tried_and_typed("bf16", "workers", importing=["accelerate"]))
    assert found[line_of("Accelerator")] == 'Accelerator(…, mixed_precision="bf16")'
    assert found.keys() == {line_of("Accelerator"), line_of("DataLoader")}
