"""Harvest a layer of distilgpt2, and train a top-k sparse autoencoder on it. Needs torch, transformers and tqdm."""

import argparse
from pydoc_data.topics import topics  # The text of Python's own help(), so that nothing need be downloaded.

import torch
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

import ringdump

LAYER, FEATURES, ACTIVE = "h.2", 2048, 32

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", nargs="?", default="runs/activations")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--paragraphs", type=int, default=512)
parser.add_argument("--epochs", type=int, default=4)
arguments = parser.parse_args()
torch.manual_seed(0)

model = AutoModel.from_pretrained(arguments.model).eval()
tokenizer = AutoTokenizer.from_pretrained(arguments.model, pad_token="<|endoftext|>")
paragraphs = dict.fromkeys(" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n"))
texts = [text for text in paragraphs if len(text) > 150][: arguments.paragraphs]

with ringdump.attach(model, arguments.run, include=LAYER, capture="output", padding=False), torch.no_grad():
    for start in tqdm(range(0, len(texts), 16), "harvesting"):
        model(**tokenizer(texts[start : start + 16], padding=True, truncation=True, max_length=64, return_tensors="pt"))

rows = ringdump.open(arguments.run).rows([LAYER, "rows"], framework="torch")
encoder, decoder = torch.nn.Linear(model.config.n_embd, FEATURES), torch.nn.Linear(FEATURES, model.config.n_embd)
decoder.weight.data = encoder.weight.data.T.clone()
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=2e-3)

for epoch in range(arguments.epochs):
    for activations, tokens in (bar := tqdm(rows.batches(512, seed=epoch), f"epoch {epoch}")):
        _sequence, position, _token = tokens.T
        x = activations[position > 0]  # A sequence's first token has a far larger norm than all others.
        scores = encoder(x).relu()
        top = scores.topk(ACTIVE)
        features = torch.zeros_like(scores).scatter(1, top.indices, top.values)
        unexplained = (decoder(features) - x).square().mean() / x.var(0).mean()
        optimizer.zero_grad()
        unexplained.backward()
        optimizer.step()
        bar.set_postfix(unexplained=f"{unexplained.item():.2f}")
explained = 1 - unexplained.item()
print(f"{len(rows)} rows; {ACTIVE} of {FEATURES} features explain {explained:.0%} of the last batch's variance")
