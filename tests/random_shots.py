"""Small random shots for the tests of solvers and stages."""

import torch

from unfold import CUPOperator, Shot, View


def make_random_shot(frames=5, height=9, width=7, shears=(1,)):
    operator = CUPOperator([View(torch.rand(height, width), shear) for shear in shears], frames)
    return Shot.of(operator, operator(torch.rand(2, frames, height, width)))


def randomize_weights(model, std=0.1):
    for parameter in model.stages.parameters():
        torch.nn.init.normal_(parameter, std=std)
    return model
