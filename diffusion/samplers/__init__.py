"""The samplers by ComfyUI's names. Each takes `x` from the first sigma to the last, and yields it after every step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from latentloom.diffusion.samplers import adams, flow
from latentloom.diffusion.samplers.dpm_solver import dpm_adaptive, dpm_fast
from latentloom.diffusion.samplers.exponential import (
    dpmpp_2m,
    dpmpp_taylor_sde,
    exponential_heun,
    res_multistep,
    uni_pc,
)
from latentloom.diffusion.samplers.single_step import dpm_2, dpmpp_2s_ancestral, dpmpp_sde, euler, heun, heunpp2, lcm
from latentloom.diffusion.samplers.steps import Steps
from latentloom.diffusion.samplers.stochastic import er_sde, sa_solver, seeds

# For a flow model a sampler runs as it is, or on rescaled latents, perhaps going by the logarithm of their noise.
InFlow = Literal["same", "rescaled", "logarithmic"]


@dataclass(frozen=True)
class Method:
    run: Callable[..., Steps]
    noise: Literal["white", "brownian", "brownian on the device"] = "white"
    needs_unguided: bool = False
    # KSampler gives it a schedule of one more step, less its last sigma above zero.
    skips_lowest_sigma: bool = False
    # What lies outside an inpainting mask gets its noise from the next seed.
    inpaints_with_next_seed: bool = False
    # So does the noise between steps on a CPU, in the samplers that ComfyUI has gained since 0.3.64.
    steps_with_next_seed: bool = False
    in_flow: InFlow = "same"

    def run_for(self, is_flow: bool) -> Callable[..., Steps]:
        if not is_flow or self.in_flow == "same":
            return self.run
        return partial(flow.rescaled, self.run, self.in_flow == "logarithmic")


def _with_cfg_pp(
    name: str, run: Callable[..., Steps], in_flow: InFlow = "same", pp: InFlow = "same"
) -> dict[str, Method]:
    variant = Method(partial(run, cfg_pp=True), needs_unguided=True, in_flow=pp)
    return {name: Method(run, in_flow=in_flow), f"{name}_cfg_pp": variant}


def _brownian(name: str, run: Callable[..., Steps]) -> dict[str, Method]:
    return {
        name: (method := Method(run, "brownian", in_flow="logarithmic")),
        f"{name}_gpu": replace(method, noise="brownian on the device"),
    }


SAMPLERS: dict[str, Method] = {
    **_with_cfg_pp("euler", euler, pp="rescaled"),
    **_with_cfg_pp("euler_ancestral", partial(euler, eta=1), pp="rescaled"),
    "heun": Method(heun),
    "heunpp2": Method(heunpp2),
    "exp_heun_2_x0": Method(exponential_heun, in_flow="logarithmic"),
    "exp_heun_2_x0_sde": Method(partial(exponential_heun, eta=1), steps_with_next_seed=True, in_flow="logarithmic"),
    "dpm_2": Method(dpm_2, skips_lowest_sigma=True),
    "dpm_2_ancestral": Method(partial(dpm_2, eta=1), skips_lowest_sigma=True),
    "lms": Method(partial(adams.multistep, rule=adams.lms, order=4)),
    "ab3": Method(adams.ab3),
    "dpm_fast": Method(dpm_fast),
    "dpm_adaptive": Method(dpm_adaptive),
    **_with_cfg_pp("dpmpp_2s_ancestral", dpmpp_2s_ancestral, pp="logarithmic"),
    **_brownian("dpmpp_sde", dpmpp_sde),
    **_with_cfg_pp("dpmpp_2m", dpmpp_2m),
    **_brownian("dpmpp_2m_sde", partial(dpmpp_2m, eta=1)),
    **_brownian("dpmpp_2m_sde_heun", partial(dpmpp_taylor_sde, order=2)),
    **_brownian("dpmpp_3m_sde", partial(dpmpp_taylor_sde, order=3)),
    "ddpm": Method(partial(euler, eta=1)),
    "lcm": Method(lcm, in_flow="rescaled"),
    "ipndm": Method(partial(adams.multistep, rule=adams.ipndm, order=4)),
    "ipndm_v": Method(partial(adams.multistep, rule=adams.ipndm_v, order=4)),
    "deis": Method(partial(adams.multistep, rule=adams.deis, order=3)),
    **_with_cfg_pp("res_multistep", res_multistep),
    **_with_cfg_pp("res_multistep_ancestral", partial(res_multistep, eta=1), "logarithmic", "logarithmic"),
    **_with_cfg_pp("gradient_estimation", partial(adams.multistep, rule=adams.gradient_estimation, order=2)),
    "er_sde": Method(er_sde, in_flow="logarithmic"),
    "seeds_2": Method(partial(seeds, stages=2), in_flow="logarithmic"),
    "seeds_3": Method(partial(seeds, stages=3), in_flow="logarithmic"),
    "sa_solver": Method(sa_solver, in_flow="logarithmic"),
    "sa_solver_pece": Method(partial(sa_solver, evaluates_twice=True), in_flow="logarithmic"),
    "ddim": Method(euler, inpaints_with_next_seed=True),
    "uni_pc": Method(uni_pc, skips_lowest_sigma=True),
    "uni_pc_bh2": Method(partial(uni_pc, bh2=True), skips_lowest_sigma=True),
    "plms": Method(partial(adams.multistep, rule=adams.ipndm, order=4, starts_with_heun=True)),
}
