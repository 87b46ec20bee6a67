"""Models, text, sampling and devices. Knows nothing of graphs.

The modules that describe things (values, header, checkpoint, configs, families, prompt, samplers, schedules) import no
torch, so that checking a workflow and serving a cached result do not wait for it.
"""

import os

# Torch reads this once. Huge pages spare the kernel a fault for every 4 KB of every large activation (Linux only).
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
