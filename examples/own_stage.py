"""Train your own stage with your own loss, optimizer and Lightning `Trainer`; then save, load and use it.

python own_stage.py [STEP_COUNT]

The same stage trains from a config with `cup-unfold train CONFIG --import own_stage.py`.
"""

import sys

import pytorch_lightning as pl
import torch
from torch import nn

import unfold


class ResidualStage(unfold.Stage):
    """v = w + CNN(w - its mean over time, the change that the x-step made)."""

    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Conv3d(2, width, 3, padding=1), nn.ReLU(), nn.Conv3d(width, 1, 3, padding=1))

    def forward(self, inputs: unfold.StageInput, state: None) -> unfold.StageOutput:
        """Return the denoised video; this stage passes no state on."""
        video = inputs.video
        features = 10 * torch.stack([video - video.mean(1, keepdim=True), video - inputs.previous], dim=1)
        return unfold.StageOutput(video + 0.03 * self.network(features)[:, 0])


unfold.register_stage("residual", ResidualStage)

if __name__ == "__main__":
    step_count = int(sys.argv[1]) if len(sys.argv) > 1 else 150
    config = unfold.Config(
        model=unfold.ModelConfig(denoiser="residual", iterations=3, dual_step=[0.3], learn=["rho", "dual_step"]),
        data=unfold.DataConfig(frames=8, height=24, width=24, batch=2),
        train=unfold.TrainConfig(steps=step_count // 3),  # per epoch
    )
    module = unfold.UnfoldingModule(
        unfold.build_model(config),
        loss_fn=nn.functional.l1_loss,
        optimizer=lambda parameters: torch.optim.Adam(parameters, 1e-2),
        scheduler=lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count),
    )
    data, trainer = unfold.ShotDataModule(config), pl.Trainer(max_epochs=3, devices=1)
    before = trainer.test(module, data, verbose=False)[0]["test/psnr"]
    trainer.fit(module, data)
    after = trainer.test(module, data, verbose=False)[0]["test/psnr"]
    print(f"test PSNR: {before:.1f} dB before, {after:.1f} dB after")

    unfold.save_model(module.model, "residual.safetensors", overwrite=True)
    truth, mask = torch.linspace(0.5, 1, 8).view(8, 1, 1).expand(8, 32, 32), (torch.rand(32, 32) < 0.5).float()
    streak = unfold.CUPOperator(mask, frames=8).forward(truth[None])[0]
    print("reconstructed a video of shape", unfold.reconstruct(streak, mask, "residual.safetensors").video.shape)
