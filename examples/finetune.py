"""Fine-tune distilgpt2 for a few steps with ringdump on, and read an activation back. Needs torch and transformers."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import ringdump

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", nargs="?", default="runs/distilgpt2")
parser.add_argument("--model", default="distilbert/distilgpt2")
arguments = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(arguments.model).train()
tokens = AutoTokenizer.from_pretrained(arguments.model)(
    "Where did the first NaN come from?", return_tensors="pt"
).input_ids
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

dumper = ringdump.attach(model, arguments.run)
for step in range(3):
    output = model(tokens, labels=tokens)
    dumper.dump("loss", output.loss)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {output.loss.item():.3f}")
summary = dumper.close()
print(f"dumped {summary.written} tensors, {summary.bytes / 1e6:.0f} MB, through {summary.io_path}")

logits = ringdump.open(arguments.run).get("lm_head", step=2, kind="output", framework="torch")
print(f"logits of step 2: {tuple(logits.shape)}; equal to what the model returned: {logits.equal(output.logits)}")
