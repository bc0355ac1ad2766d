"""For each device, what judges a random graph there. It returns whether the graph counted."""

from tests.devices import Accelerator, ClassicDelegate, CortexM
from tests.devices.promises import check_fitted_on, check_on, check_resized

_PORTABLE = {"target": "portable"}


def _on(device, check=check_on, forced=None):
    return lambda model, options, seed: check(device, model, options | (forced or {}))


JUDGES = {
    "gpu": lambda samples: _on(Accelerator()),
    "gpu-classic": lambda samples: _on(ClassicDelegate(), forced=_PORTABLE),
    "m4-checks": lambda samples: _on(CortexM(samples, "m4-checks"), forced=_PORTABLE),
    "m55": lambda samples: _on(CortexM(samples, "m55"), forced=_PORTABLE),
    "m4-checks-fitted": lambda samples: _on(CortexM(samples, "m4-checks"), check_fitted_on),
    "m55-fitted": lambda samples: _on(CortexM(samples, "m55"), check_fitted_on),
    "resized": lambda samples: check_resized,
}
