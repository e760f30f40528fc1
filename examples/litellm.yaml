# litellm --config examples/litellm.yaml
model_list:
  - model_name: guarded
    litellm_params:
      model: openai/your-model
      api_base: os.environ/MODEL_URL
      api_key: os.environ/MODEL_KEY

guardrails:
  - guardrail_name: vlmshield
    litellm_params:
      guardrail: generic_guardrail_api
      api_base: os.environ/SHIELD_URL # Without /v1, as in http://localhost:8080
      api_key: os.environ/SHIELD_KEY
      mode: [pre_call, post_call]
      default_on: true
      # Or a stream reaches the client before it is judged.
      streaming_buffer_until_moderated: true
      streaming_end_of_stream_only: true
      # Or LiteLLM hides the parts and fields that it does not know, and the model still gets them.
      forward_messages_as_sent: true
