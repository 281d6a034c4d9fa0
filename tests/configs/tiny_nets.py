"""Networks as users write them, with the habits that trip up hooks."""

import torch
from torch import nn


class Wrap(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.conv = form, nn.Conv2d(4, 4, 1)

    def forward(self, x):
        x = self.conv(x)
        return {"plain": x, "single": (x,), "pair": (x, None)}[self.form]


class Net(nn.Module):
    def __init__(self, form="plain", activation="GELU", skip=False):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.relu, self.wrap, self.skip = nn.ReLU(inplace=True), Wrap(form), skip
        self.act = QuickGELU() if activation == "QuickGELU" else nn.GELU()
        self.unused, self.fc = nn.Linear(2, 2), nn.Linear(4 * 14 * 14, 3)
        with torch.no_grad():
            self.norm.running_mean.fill_(0.3)
            self.norm.running_var.fill_(2)

    def forward(self, x):
        raw = self.conv(x)
        x = self.wrap(self.relu(self.norm(raw)))
        x = self.act(self.relu(x[0] if isinstance(x, tuple) else x))
        x = x + raw if self.skip else x
        return self.fc(x.view(len(x), -1))


class QuickGELU(nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.702 * x)


class Wide(nn.Module):
    """Its maps are laid out as its kernels are, whatever the images' layout."""

    def __init__(self, normed=False):
        super().__init__()
        self.stem, self.conv = nn.Conv2d(3, 128, 4, stride=4), nn.Conv2d(128, 128, 3, padding=1)
        self.norm, self.normed = nn.BatchNorm2d(128), normed
        if normed:
            nn.utils.spectral_norm(self.conv)

    def forward(self, x):
        x = self.norm(self.conv(self.stem(x).contiguous())).relu()
        return x.mean((2, 3)) if self.normed else x.view(len(x), -1)


class Normed(nn.Module):
    """Its convolutions compute their weights, and it applies one matrix by itself."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 8, 3))
        self.conv2 = nn.utils.spectral_norm(nn.Conv2d(8, 8, 3))
        self.mixing = nn.Parameter(torch.randn(8, 8))
        self.fc = nn.Linear(8, 3)

    def forward(self, x):
        return self.fc(self.conv2(self.conv1(x).relu()).mean((2, 3)) @ self.mixing)
