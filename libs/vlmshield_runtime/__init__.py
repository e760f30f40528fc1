"""What the services share. Import from the modules, so that each pays only for what it uses."""

import os

# These libraries read the switch when they are imported, and every service imports this first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# `Workers` shares out the cores. numpy's own threads would spin on them between calls.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
