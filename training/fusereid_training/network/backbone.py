"""An ImageNet ResNet that takes raw pixels and returns a feature map at a sixteenth of their size."""

from typing import cast

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn import functional

from fusereid.errors import FusereidError
from fusereid_training.recipe import NetworkSettings


class Backbone(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: NetworkSettings, pretrained: bool) -> None:
        super().__init__()
        if settings.backbone.partition(".")[0] not in timm.list_models(module="resnet"):
            raise FusereidError(f"{settings.backbone} is not one of timm's ResNets, such as resnet50.tv_in1k")
        resnet = timm.create_model(settings.backbone, pretrained, num_classes=0, drop_path_rate=settings.drop_path)
        assert isinstance(resnet, ResNet)
        stages = [cast(nn.Sequential, resnet.get_submodule(f"layer{number + 1}")) for number in range(settings.stages)]
        for stage, kept in zip(stages, settings.blocks, strict=False):
            del stage[kept:]
        for layer in resnet.get_submodule("layer4.0").modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
            elif isinstance(layer, nn.AvgPool2d):
                layer.kernel_size = layer.stride = 1
        self.enlarged = (settings.height, settings.width) if settings.detail else None
        self.enlarging = True
        """Training may switch this off, to learn from crops at the size that they are read at."""
        self.stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
        self.stages = nn.Sequential(*stages)
        self.channels = cast(int, resnet.feature_info[settings.stages]["num_chs"])
        if settings.widened:
            widen = nn.Conv2d(self.channels, settings.widened, 1, bias=False)
            self.stages.append(nn.Sequential(widen, nn.BatchNorm2d(settings.widened), nn.ReLU(inplace=True)))
            self.channels = settings.widened
        self.to(memory_format=torch.channels_last)
        # ImageNet's edge filters need no training, and their gradient is the costliest per weight.
        self.stem.requires_grad_(not settings.pretrained)
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_DEFAULT_MEAN), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(IMAGENET_DEFAULT_STD), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, H, W, 3] in 0..255 → [B, C, height / 16, width / 16]. The permutation leaves it channels-last."""
        images = ((pixels.float() - self.mean) / self.deviation).permute(0, 3, 1, 2)
        if self.enlarged is not None and (self.enlarging or not self.training):
            images = functional.interpolate(images, self.enlarged, mode="bilinear")
        features: Tensor = self.stages(self.stem(images))
        return features
