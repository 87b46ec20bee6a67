"""Trading a little of the picture for time."""

from dataclasses import replace
from typing import Annotated

from latentloom.diffusion.values import Model, Shortcuts
from latentloom.engine.inputs import Float, Int
from latentloom.engine.node import node


@node("FastMode", category="model", runs_early=True)
def fast_mode(
    model: Model,
    deep_every: Annotated[int, Int(1, 10)] = Shortcuts.deep_every,
    tolerance: Annotated[float, Float(0, 1, step=0.01)] = Shortcuts.tolerance,
) -> Model:
    """Leave out a denoiser's deep layers in most steps, which about halves the time and changes the picture a little.

    A UNet runs them once in `deep_every` steps. A transformer does when its first block's output has changed by
    more than `tolerance`.
    """
    return replace(model, shortcuts=Shortcuts(deep_every, tolerance))
