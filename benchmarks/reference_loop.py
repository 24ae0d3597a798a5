"""The baseline for the speed benchmarks: a conventional PyTorch training loop for the paper's recipe.

It has one DataLoader with 6 workers for each domain, PIL decoding and transforms for every sample, fp32, eager mode,
deterministic cuDNN, default SGD, and three `.item()` calls per step. It uses fdd's networks and loss, so only the loop
differs.
"""

import warnings

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

from fdd_cli.losses import build_losses
from fdd_cli.losses.base import SOURCE, TARGET, Outputs
from fdd_cli.training import schedules

WORKER_COUNT = 6
warnings.filterwarnings("ignore", "This DataLoader will create")


class ImageFileDataset(Dataset):
    def __init__(self, paths, labels, trunk, steps):
        self.paths, self.labels, self.mode = paths, labels, "L" if trunk.mean.numel() == 1 else "RGB"
        normalize = transforms.Normalize(trunk.mean.flatten().tolist(), trunk.std.flatten().tolist())
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), normalize])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert(self.mode)), self.labels[index]


class ReferenceLoop:
    def __init__(self, spec, model, source, labels, target, device):
        config = spec.trainer
        self.config, self.device, self.completed_steps = config, device, 0
        (trunk,) = model.backbone.trunks
        steps = [transforms.Resize((model.side, model.side))]
        if spec.model.augment == "crop":
            steps += [transforms.RandomResizedCrop(spec.model.image_size), transforms.RandomHorizontalFlip()]

        def make_infinite_loader(paths, labels):
            # Use one long epoch, so that the workers never restart.
            dataset = ImageFileDataset(paths, labels, trunk, steps)
            sampler = RandomSampler(dataset, num_samples=10**8)
            return iter(
                DataLoader(
                    dataset,
                    config.batch_size,
                    sampler=sampler,
                    num_workers=WORKER_COUNT,
                    pin_memory=device.type == "cuda",
                )
            )

        self.source, self.target = make_infinite_loader(source, labels), make_infinite_loader(target, [0] * len(target))
        (member,), method = model.head.members.values(), build_losses(spec.loss, len(model.classes))["method"]
        self.modules = torch.nn.ModuleList([trunk.network, member.head, method])
        self.modules.to(device).train()
        groups = [{"params": module.parameters()} for module in self.modules]
        self.optimizer = torch.optim.SGD(
            groups, config.lr, config.momentum, weight_decay=config.weight_decay, nesterov=True
        )

    def step(self):
        config, (network, head, method) = self.config, self.modules
        rate = schedules.get_learning_rate(config, self.completed_steps, config.steps)
        for group, lr_scale in zip(self.optimizer.param_groups, (config.backbone_lr, 1, 1), strict=True):
            group["lr"] = rate * lr_scale
        (images_s, labels), (images_t, _) = next(self.source), next(self.target)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            embeddings = head.embed(network(torch.cat([images_s.to(self.device), images_t.to(self.device)])))
            logits = head.predictor(embeddings)
            source_loss = F.cross_entropy(logits[: len(labels)], labels.to(self.device))
            halves = (dict(zip((SOURCE, TARGET), rows.chunk(2), strict=True)) for rows in (embeddings, logits))
            ramp = float(schedules.get_ramp(config, np.array(self.completed_steps), config.steps))
            adversarial, _ = method(Outputs(*halves, {}, {}, ramp))
            loss = source_loss + adversarial
            self.optimizer.zero_grad()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self.modules.parameters(), config.clip)
        self.optimizer.step()
        self.completed_steps += 1
        return loss.item(), source_loss.item(), adversarial.item()


@torch.no_grad()
def extract_reference_features(backbone, paths, device):
    """Extract features (len(paths), width) with timm and a DataLoader, at batch size 32."""
    (trunk,) = backbone.trunks
    resize = transforms.Resize((backbone.resize_size, backbone.resize_size), transforms.InterpolationMode.BICUBIC)
    dataset = ImageFileDataset(paths, [0] * len(paths), trunk, [resize, transforms.CenterCrop(backbone.image_size)])
    network = trunk.network.to(device).eval()
    return torch.cat(
        [network(images.to(device)).cpu() for images, _ in DataLoader(dataset, 32, num_workers=WORKER_COUNT)]
    )


@torch.no_grad()
def predict_reference(model, paths, device):
    """Return the predicted class name and the confidence of each image."""
    features = extract_reference_features(model.backbone, paths, device)
    confidence, indices = model.head.cpu()(features).exp().max(1)
    return [model.classes[index] for index in indices], confidence.tolist()
