"""The two halves of a VAE."""

from torch import Tensor
from torch.nn import functional

from latentloom.diffusion.fused.blocks import Fused


class Half(Fused):
    def forward(self, x: Tensor, latent_embeds: None = None) -> Tensor:
        kernels = self.kernels
        with kernels.running():
            x = self.body(kernels.convolved(self.conv_in, x.permute(0, 2, 3, 1).contiguous()))
            return kernels.convolved(self.conv_out, kernels.group_normed(self.conv_norm_out, x)).permute(0, 3, 1, 2)

    def middle(self, x: Tensor) -> Tensor:
        (first, second), (attention,) = self.mid_block.resnets, self.mid_block.attentions
        x = self.resnet(first, x)
        if attention is not None:
            tokens = self.kernels.group_normed(attention.group_norm, x, activates=False).flatten(1, 2)
            x = self.attention(attention, tokens).view(x.shape).add_(x)
        return self.resnet(second, x)


class Encoder(Half):
    def body(self, x: Tensor) -> Tensor:
        for block in self.down_blocks:
            for resnet in block.resnets:
                x = self.resnet(resnet, x)
            for halving in block.downsamplers or ():
                x = self.kernels.convolved(halving.conv, functional.pad(x, (0, 0, 0, 1, 0, 1)))
        return self.middle(x)


class Decoder(Half):
    def body(self, x: Tensor) -> Tensor:
        x = self.middle(x)
        for block in self.up_blocks:
            for resnet in block.resnets:
                x = self.resnet(resnet, x)
            for doubling in block.upsamplers or ():
                x = self.kernels.enlarged(doubling.conv, x, (2 * x.shape[1], 2 * x.shape[2]))
        return x
