"""Tags words with an LSTM, over sentences of many lengths."""
import sys

import torch
from torch import nn
from torch.nn.utils import rnn

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
device = "cuda"


class Sentences(torch.utils.data.Dataset):
    def __len__(self):
        return steps * 256

    def __getitem__(self, i):
        return torch.randint(1, 20000, (10 + i * 7 % 53,))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(20000, 512), nn.Linear(1024, 20000)
        self.lstm = nn.LSTM(512, 512, 2, batch_first=True, bidirectional=True, dropout=0.1)

    def forward(self, ids):
        return self.head(self.lstm(self.words(ids))[0])


def padded(sentences):
    return rnn.pad_sequence(sentences, batch_first=True)


model = Tagger().to(device)
optimizer = torch.optim.Adam(model.parameters())
for ids in torch.utils.data.DataLoader(Sentences(), 256, shuffle=True, collate_fn=padded):
    ids = ids.to(device)
    scores = model(ids)
    loss = nn.functional.cross_entropy(scores.flatten(0, 1), ids.flatten() % 50, ignore_index=0)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5)
    optimizer.step()
    print(loss.item())
