apiVersion: v2
name: inferenceguard
description: Turns the silent failures of LLM servers into retries or clear errors
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"  # Native sidecars.
keywords: [llm, envoy, vllm, sglang]
