# Two processors differ.
use: [llama, guard]
delivery:
  counting:
  - team/llama: {reason: Exact}
  - team/llama: {reason: TokenizerFailed, message: It is gated.}
