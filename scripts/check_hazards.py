"""Check that the runs of test_outlasting.py do harm without the protection: `make hazards`.

If one does none, its protected run proves little. Where a stray write lands is partly chance, so this is
no test. torch 2.14 mended the faults, and no harm is expected there.
"""

import signal
import sys

from tests.capture.safety.hazards import OVERWRITTEN, SCENARIOS, hazard_server

_TRIES = 3
_HARM = {OVERWRITTEN, -signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS}


def main() -> int:
    harmless = 0
    with hazard_server() as run:
        for scenario in SCENARIOS:
            # Long ops fail the check that every op has its end, unless they crash first.
            harm = _HARM | {1} if scenario == "long_ops" else _HARM
            does_harm = any(run(scenario, protected=False) in harm for _ in range(_TRIES))
            print(f"{scenario}: {'does harm' if does_harm else f'no harm in {_TRIES} tries'}", flush=True)
            harmless += not does_harm
    return int(harmless > 0)


if __name__ == "__main__":
    sys.exit(main())
