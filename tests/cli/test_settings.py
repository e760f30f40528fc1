import pytest

from vlmshield import SetupError
from vlmshield_cli.settings import load_settings


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    config = tmp_path / "config.yaml"
    config.write_text(
        "listen: {host: file, grpc_port: 1, max_concurrent_calls: 1}\njudge:\n", "utf-16"
    )
    monkeypatch.setenv("VLMSHIELD_LISTEN__HOST", "variable")
    monkeypatch.setenv("VLMSHIELD_LISTEN__GRPC_PORT", "2")

    listen = load_settings(config, listen={"host": "flag", "grpc_port": None}).listen

    assert (listen.host, listen.grpc_port, listen.max_concurrent_calls) == ("flag", 2, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gateway: {policy: {blok_at: 1}}", "gateway.policy.blok_at: no such setting"),
        ("apikeys: {a: [hunter2]}", "apikeys: no such setting"),
        ("gateway: {tenants: {acme: {block_at: 0.1}}}", "acme.*must not be above"),
        ("api_keys: {a: [hunter2]}", "16 or more"),
        ("api_keys: {a: [hunter2hunter2hunter2], b: [hunter2hunter2hunter2]}", "share an API key"),
        ("api_keys:\n  a:\n", "api_keys"),
        ("api_keys: {hunter2hunter2hunter2: shop}", "api_keys"),
        ("service_key: *hunter2", "line 1"),
        ("gateway: {policy: {refusal: 2024-13-45}}", "in quotes"),
        ("offline: true\nservice_key: hunter2: x", "line 2"),
        ("threads: 1\nthreads: 2", "duplicate"),
        ("- a list", "must hold"),
    ],
)
def test_a_bad_setting_is_named_and_no_key_is_quoted(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)

    with pytest.raises(SetupError, match=cause) as caught:
        load_settings(tmp_path / "config.yaml")

    assert "hunter2" not in str(caught.value)


def test_a_misspelt_variable_is_refused_but_kubernetes_may_set_its_own(monkeypatch):
    monkeypatch.setenv("VLMSHIELD_GATEWAY_PORT", "tcp://127.0.0.1:50051")
    load_settings()
    monkeypatch.setenv("VLMSHIELD_GATEWAY_POLICY_BLOCK_AT", "0.6")

    with pytest.raises(SetupError, match="BLOCK_AT: no such setting"):
        load_settings()


def test_a_tenant_keeps_the_shared_refusals_that_it_does_not_change():
    gateway = {
        "policy": {"refusals": {"self_harm": "Call us."}},
        "tenants": {"shop": {"refusals": {"fraud": "No."}}},
    }

    policy = load_settings(gateway=gateway).gateway.tenants["shop"]

    assert (policy.refusal_for("self_harm"), policy.refusal_for("fraud")) == ("Call us.", "No.")
