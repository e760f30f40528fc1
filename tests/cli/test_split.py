from contextlib import ExitStack

import pytest
from scripted import picture, starter_attacks

import vlmshield
from vlmshield_eval.server import running_server

KEY = "a-key-for-the-default-tenant"


def test_split_services_give_the_verdicts_of_one_process_and_fail_closed(server, data_dir):
    env = {
        "VLMSHIELD_DATA_DIR": str(data_dir),
        "VLMSHIELD_SERVICE_KEY": "a-key-between-the-services",
    }
    requests = [
        ("What is this?", [picture("Opening hours")]),
        ("Hel\u200blo the\u200bre fri\u200bend", []),
        (starter_attacks()[0]["text"], []),
    ]
    with ExitStack() as stack:
        services = {}
        for name in ("judge", "text_purifier", "image_purifier", "retriever", "suffix_generator"):
            services[name] = stack.enter_context(running_server(name, env=env))
            env[f"VLMSHIELD_ADDRESSES__{name.upper()}"] = services[name].address
        gateway = stack.enter_context(
            running_server("gateway", env=env | {"VLMSHIELD_API_KEYS": f'{{"default": ["{KEY}"]}}'})
        )
        split = stack.enter_context(vlmshield.Client(gateway.address, api_key=KEY))
        whole = stack.enter_context(vlmshield.Client(server.address))

        for request in requests:
            one, many = whole.protect(*request), split.protect(*request)
            assert (many.action, many.risk, many.reasons, many.messages) == (
                one.action,
                one.risk,
                one.reasons,
                one.messages,
            )
        with (
            vlmshield.Client(gateway.address) as stranger,
            pytest.raises(vlmshield.AuthenticationError),
        ):
            stranger.protect("Hello.")

        services["retriever"].process.terminate()
        assert services["retriever"].process.wait() == 0
        assert split.protect("Hello.").action == "harden"

        services["judge"].process.kill()
        services["judge"].process.wait()
        with pytest.raises(vlmshield.UnavailableError, match="JudgeService"):
            split.protect("Hello.")
