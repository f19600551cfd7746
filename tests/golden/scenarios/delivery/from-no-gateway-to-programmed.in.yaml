# The gateway's pods get 10 s to connect. Once it is programmed, waiting for a later change does not undo that.
steps:
- use: [llama, guard]
  delivery: {connected: false, counting: []}
- wait: 12
  delivery: {connected: false, counting: []}
- delivery: {answered: false, counting: []}
- seconds: 1
- delivery: {answered: false}
