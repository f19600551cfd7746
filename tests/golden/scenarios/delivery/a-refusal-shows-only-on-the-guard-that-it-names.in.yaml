# A processor cannot read one policy, and applies the other.
use: [llama]
delivery: {policy_refusals: ["guard/team/code: A processor cannot read model.engine."]}
apply:
- {kind: InferenceGuard, metadata: {name: chat}}
- {kind: InferenceGuard, metadata: {name: code}}
